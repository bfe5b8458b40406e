#include <fmt/core.h>

#include <CLI/CLI.hpp>

#include "common/base/job.h"
#include "common/base/machine.h"
#include "common/base/text.h"
#include "server/cli/check.h"
#include "server/cli/run.h"
#include "server/coordinator/daemon.h"
#include "server/worker/native.h"

namespace seedfeed {
namespace {

int Main(int argc, char** argv) {
  CLI::App app("Seedfeed: reproducible, resumable data loading for model training.", "seedfeed");
  app.set_version_flag("--version", "seedfeed " SEEDFEED_VERSION);
  app.require_subcommand(1);
  app.failure_message([](const CLI::App*, const CLI::Error& error) {
    return fmt::format("seedfeed: {} (see --help)\n", error.what());
  });
  app.footer(R"(Examples:
  seedfeed run job.json --epochs 3 --state run.state
  seedfeed check photos/train
  seedfeed serve --socket /run/user/1000/seedfeed.sock --workers 16)");
  const CLI::Range worker_range(1U, kMaxWorkers);
  int status = 0;

  std::string socket;
  uint32_t workers = std::min(UsableCores(), kMaxWorkers);
  CLI::App* serve = app.add_subcommand("serve", "Serve any number of trainers until SIGTERM");
  serve->add_option("--socket", socket, "The Unix socket to listen on")->required();
  serve->add_option("--workers", workers, "Default: the usable cores")->check(worker_range);
  serve->callback([&] { ServeShared(socket, workers); });

  LoaderOptions options{.executable = "/proc/self/exe"};
  const auto add_daemon_options = [&](CLI::App& command) {
    command
        .add_option("--workers", options.workers, "Of a private daemon (default: the usable cores)")
        ->check(worker_range);
    command.add_option("--socket", options.socket, "A running daemon (default: $SEEDFEED_SOCKET)");
    command
        .add_option("--reconnect-timeout", options.reconnect_timeout,
                    "Seconds to wait for a running daemon to come back (default: 30)")
        ->check(CLI::NonNegativeNumber);
  };

  RunFlags flags;
  CLI::App* run = app.add_subcommand("run", "Pull a job's batches; print the rate and a digest");
  run->add_option("JOB", flags.job, "The job's JSON file")->required();
  run->add_option("--epochs", flags.epochs, "Stop when this many are done in all (default: 1)")
      ->check(CLI::Range(int64_t{0}, int64_t{1} << 48));
  run->add_option("--state", flags.state, "Checkpoint to this file, and resume from it");
  add_daemon_options(*run);
  run->callback([&] { status = RunJob(flags, options); });

  std::string dataset;
  CLI::App* check = app.add_subcommand("check", "Decode a whole dataset and list its bad files");
  check->add_option("DATASET", dataset, "A job's JSON file, or an image folder")->required();
  add_daemon_options(*check);
  check->callback([&] { status = CheckDataset(dataset, options); });

  // Seedfeed's own processes start each other with these. They are not part of the interface.
  CLI::App* serve_one = app.add_subcommand("private")->group("");
  serve_one->add_option("--workers", workers);
  serve_one->callback([&] { ServePrivate(workers); });
  app.add_subcommand("worker")->group("")->callback(RunNativeWorker);
  app.add_subcommand("scanner")->group("")->callback(RunScanner);

  CLI11_PARSE(app, argc, argv);
  return status;
}

}  // namespace
}  // namespace seedfeed

int main(int argc, char** argv) {
  try {
    return seedfeed::Main(argc, argv);
  } catch (const std::exception& error) {
    std::fputs("seedfeed: ", stderr);
    std::fputs(seedfeed::OneLine(error.what()).c_str(), stderr);
    std::fputs("\n", stderr);
    return 1;
  }
}
