#pragma once

#include <algorithm>
#include <deque>
#include <span>
#include <vector>

#include "common/base/trace.h"
#include "common/stream/order.h"

namespace seedfeed {

// Queues one job's upcoming samples, so that workers can ask the kernel to read them early. It is
// active only while workers report reads from storage: for data in the page cache it gains nothing.
class ReadAhead {
 public:
  // A task lists this many upcoming samples for each row that it makes. More than one lets reading
  // pull ahead of decoding, until it has reached the last batch that was requested.
  static constexpr uint32_t kSamplesPerRow = 2;

  void Add(std::span<const Sample> samples) {
    if (tasks_left_ > 0) queue_.insert(queue_.end(), samples.begin(), samples.end());
  }

  // Moves the samples that a task of `rows` should read ahead to the end of `samples`.
  void Take(uint32_t rows, std::vector<Sample>& samples) {
    const auto end =
        queue_.begin() + std::min<ptrdiff_t>(std::ssize(queue_), kSamplesPerRow * rows);
    samples.insert(samples.end(), queue_.begin(), end);
    queue_.erase(queue_.begin(), end);
  }

  void Clear() { queue_.clear(); }

  void OnTaskDone(const TaskStats& stats) {
    tasks_left_ = stats.blocks_read > 0 ? kWarmTasks : std::max(tasks_left_ - 1, 0);
  }

 private:
  // Reading ahead stops after this many tasks in a row have read nothing from storage.
  static constexpr int kWarmTasks = 256;

  std::deque<Sample> queue_;
  int tasks_left_ = kWarmTasks;
};

}  // namespace seedfeed
