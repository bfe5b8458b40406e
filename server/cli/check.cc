#include "server/cli/check.h"

#include <deque>

#include "client/cpp/daemon_client.h"
#include "common/base/job.h"
#include "common/base/text.h"
#include "server/cli/files.h"
#include "server/cli/progress_bar.h"

namespace seedfeed {
namespace {

// Replaces an image source's transform with a resize to one pixel. That decodes all of each image,
// and works for images of any size.
void Shrink(proto::Source& source) {
  if (!PartsOf(source).empty()) {
    for (proto::Source* part : MutablePartsOf(source)) Shrink(*part);
  } else if (!source.transform().empty() || !(source.has_arrays() || source.has_tokens())) {
    source.clear_transform();
    source.add_transform()->mutable_resize()->mutable_size()->Resize(2, 1);
  }
}

// Builds a job that loads the dataset with one sample in each batch, so that each bad sample is
// reported.
proto::Job CheckingJob(const std::filesystem::path& path, uint32_t workers) {
  proto::Job job;
  if (std::filesystem::is_directory(path)) {
    job.mutable_source()->mutable_image_folder()->set_root(Absolute(path));
  } else {
    const proto::Job given = ReadJob(path);
    *job.mutable_source() = given.source();
    *job.mutable_subset() = given.subset();
    job.set_timeout(given.timeout());
  }
  Shrink(*job.mutable_source());
  job.set_prefetch(std::min(16 * workers, kMaxPrefetch));
  return job;
}

}  // namespace

int CheckDataset(const std::string& path, const LoaderOptions& options) {
  DaemonClient client(MakeEndpoint(options));
  const proto::Job job = CheckingJob(path, client.endpoint().workers);
  const ScanResult scan = client.Scan(job.source());
  PrintWarnings(scan.catalog);
  const uint64_t samples = CountSamples(job, scan);
  client.Open(MakeOpenRequest(job, scan));

  ProgressBar bar;
  std::deque<SharedRequest> pending;
  uint64_t bad = 0;
  for (uint64_t done = 0; done < samples; ++done, pending.pop_front()) {
    while (pending.size() < client.Depth() && done + pending.size() < samples) {
      pending.push_back(
          NewRequest({.at = {}, .valid_rows = 1, .samples = {{done + pending.size()}}}));
      client.Submit({&pending.back(), 1});
    }
    try {
      client.Take(pending.front());
    } catch (const BadBatch& error) {
      bar.Wipe();
      fmt::print("{}\n", OneLine(error.what()));
      ++bad;
    }
    bar.Show("checking", done + 1, samples, done + 1);
  }
  bar.Wipe();
  fmt::print("{} of {} samples are bad\n", bad, samples);
  return bad == 0 ? 0 : 1;
}

}  // namespace seedfeed
