// Real daemons, real workers and real files, for the tests in this folder.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/ipc/process.h"
#include "common/ipc/wire.h"
#include "seedfeed/loader.h"
#include "tests/support/errors.h"
#include "tests/support/images.h"

namespace seedfeed {

// Rows holds one hash for each valid row. It covers the row's epoch, index and bytes.
using Rows = std::vector<uint64_t>;

inline uint64_t HashRow(const Batch& batch, size_t row) {
  Hash hash;
  hash.Number(batch.epoch()).Number(batch.indices()[row]);
  for (const Field& field : batch.fields()) {
    const size_t size = field.bytes().size() / batch.size();
    hash.Bytes(&field.bytes()[row * size], size);
  }
  return hash.value();
}

inline void Append(Rows& rows, const Batch& batch) {
  for (size_t row = 0; row < batch.size(); ++row) {
    if (batch.valid()[row]) rows.push_back(HashRow(batch, row));
  }
}

// Returns the rows from the loader's position until `epochs` epochs are done.
inline Rows Pull(Loader& loader, uint64_t epochs, const std::function<void()>& each_step = {}) {
  Rows rows;
  while (loader.epoch() < epochs) {
    for (const Batch& batch : loader) {
      Append(rows, batch);
      if (each_step) each_step();
    }
  }
  return rows;
}

template <typename Condition>
bool Eventually(const Condition& condition) {
  for (int tries = 0; tries < 10'000; ++tries) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return false;
}

inline size_t OpenDescriptors(pid_t pid) {
  return std::distance(std::filesystem::directory_iterator(fmt::format("/proc/{}/fd", pid)), {});
}

// Connects to a socket. Returns an empty Fd if nothing listens there.
inline Fd DialRaw(const std::string& path) {
  Fd socket = UnixSocket();
  const sockaddr_un address = SocketAddress(path);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  return connect(socket.get(), name, sizeof address) == 0 ? std::move(socket) : Fd();
}

class SharedDaemon {
 public:
  SharedDaemon(std::string socket, int workers) : socket_(std::move(socket)) {
    pid_ = Spawn(
        {.program = SEEDFEED_EXECUTABLE,
         .argv = {"seedfeed", "serve", "--socket", socket_, "--workers", std::to_string(workers)}});
    EXPECT_TRUE(Eventually([this] { return static_cast<bool>(DialRaw(socket_)); }));
  }
  SharedDaemon(const SharedDaemon&) = delete;
  ~SharedDaemon() {
    if (pid_ != 0) {
      EXPECT_EQ(Stop(SIGTERM), 0);
    }
  }

  // Returns the wait status.
  int Stop(int signal) {
    int status = 0;
    kill(pid_, signal);
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

  pid_t pid() const { return pid_; }
  const std::string& socket() const { return socket_; }

 private:
  std::string socket_;
  pid_t pid_ = 0;
};

class EndToEnd : public ::testing::Test {
 protected:
  static constexpr int kSamples = 23;

  EndToEnd() { testing::MakePhotos(photos_, kSamples, 40); }

  // `fields` is JSON to add to the job, such as R"("batch_size": 4)".
  std::string JobJson(const std::string& fields) const {
    return fmt::format(R"({{"source": {{"image_folder": {{"root": "{}"}}, "transform": [
        {{"random_resized_crop": {{"size": [16]}}}}, {{"random_horizontal_flip": {{}}}}]}},
        "sampler": {{"shuffle": {{}}}}, {}}})",
                       photos_.native(), fields);
  }

  Loader Private(const std::string& fields, uint32_t workers = 2) const {
    return Loader(JobJson(fields), {.workers = workers, .executable = SEEDFEED_EXECUTABLE});
  }

  Loader Shared(const std::string& fields) const {
    return Loader(JobJson(fields), {.socket = socket_});
  }

  Rows Expected(uint64_t epochs, uint64_t seed = 0) const {
    Loader loader = Private(fmt::format(R"("seed": {})", seed), 1);
    return Pull(loader, epochs);
  }

  testing::TempDir folder_;
  std::filesystem::path photos_ = folder_.path() / "photos";
  std::string socket_ = folder_.path() / "socket";
};

}  // namespace seedfeed
