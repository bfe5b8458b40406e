#pragma once

#include <chrono>

#include "common/ipc/layout.h"
#include "common/stream/plan.h"

namespace seedfeed {

// Counts the batches that a trainer receives and the time that it waits. Show copies the counts
// into shared memory, where the daemon reads them for the status.
class TrainerMeter {
 public:
  template <typename Action>
  void TimeWait(const Action& wait) {
    const Clock::time_point start = Clock::now();
    wait();
    if (batches_ > 0) waited_ += Clock::now() - start;
  }

  void Count(const Cursor& at, uint32_t rows) {
    at_ = at;
    samples_ += rows;
    if (batches_++ > 0) return;
    first_ = Clock::now();
    untimed_samples_ = rows;
  }

  void Show(TrainerStatus& status) const {
    constexpr auto kOrder = std::memory_order_relaxed;
    if (batches_ == 0) return;
    status.epoch.store(at_.epoch, kOrder);
    status.position.store(at_.position, kOrder);
    status.batches.store(batches_, kOrder);
    status.samples.store(samples_, kOrder);
    status.nanoseconds.store(std::chrono::nanoseconds(Clock::now() - first_).count(), kOrder);
    status.waited_nanoseconds.store(waited_.count(), kOrder);
    status.timed_samples.store(samples_ - untimed_samples_, kOrder);
  }

 private:
  using Clock = std::chrono::steady_clock;

  Cursor at_;
  uint64_t batches_ = 0;
  uint64_t samples_ = 0;
  uint64_t untimed_samples_ = 0;
  Clock::time_point first_;
  std::chrono::nanoseconds waited_{};
};

}  // namespace seedfeed
