#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "seedfeed/batch.h"

#pragma GCC visibility push(default)
namespace seedfeed {

// Nothing here changes the stream.
struct LoaderOptions {
  // A running daemon. Empty: the one that SEEDFEED_SOCKET names, or else a private one.
  std::string socket = {};
  // A private daemon's workers. Zero: one for each usable core.
  std::uint32_t workers = 0;
  // Bytes that a private daemon keeps decoded images in.
  std::uint64_t cache = 0;
  // A private daemon's program, looked up in PATH if it has no slash.
  std::string executable = "seedfeed";
  // What the job's relative paths start from. Empty: the working directory.
  std::string directory = {};
  // Seconds to wait for a running daemon that has gone to come back.
  double reconnect_timeout = 30;
  // Called ten times a second while the loader waits. What it throws ends the wait, and leaves the
  // position as it was.
  std::function<void()> on_wait = {};
  // Unset: warnings go to stderr.
  std::function<void(const std::string&)> on_warning = {};
};

struct LoaderStats {
  int daemon_pid = 0;
  std::vector<int> worker_pids;
  std::uint64_t worker_restarts = 0;
  std::uint64_t daemon_restarts = 0;
  // The share of its time that the trainer waits for batches, and what to change about that.
  double wait_share = 0;
  std::string verdict;
};

// Delivers a job's batches. One thread at a time may use it. Every method may throw Error.
//
//   seedfeed::Loader loader(job_json);
//   while (loader.epoch() < 90) {
//     for (seedfeed::Batch& batch : loader) Train(batch["image"].as<uint8_t>());
//   }
class Loader {
 public:
  // Walks one epoch. A bad sample throws at its batch's turn and leaves the position unchanged.
  class Iterator {
   public:
    using value_type = Batch;
    using difference_type = std::ptrdiff_t;

    // The batch may be moved away.
    Batch& operator*() const { return batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return loader_ == nullptr; }

   private:
    friend class Loader;
    Loader* loader_ = nullptr;
    std::uint64_t pass_ = 0;
    mutable Batch batch_;
  };

  // Scans the job's source and starts or joins a daemon.
  explicit Loader(std::string_view job_json, LoaderOptions options = {});
  Loader(Loader&& other) noexcept;
  Loader& operator=(Loader&& other) noexcept;
  ~Loader();

  // Runs the next epoch from its start, or a restored one from where it stood. Ends older
  // iterators.
  Iterator begin();
  static std::default_sentinel_t end() { return {}; }

  // Steps in an epoch.
  std::uint64_t size() const;
  const std::vector<std::string>& classes() const;

  std::uint64_t epoch() const;
  // Picks the next iterator's epoch. A restored position that lies in it is kept.
  void SetEpoch(std::uint64_t epoch);

  // JSON that counts the batches handed over so far. It is the same on every rank, and in Python.
  std::string State() const;
  // If it throws, nothing has changed.
  void Restore(std::string_view state);

  // Any batch, at once, leaving the position alone.
  Batch GetBatch(std::uint64_t epoch, std::uint64_t step);

  LoaderStats Stats();

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace seedfeed
#pragma GCC visibility pop
