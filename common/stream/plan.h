#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/stream/order.h"

namespace seedfeed {

namespace proto {
class Job;
}

// Where a step starts.
struct Cursor {
  uint64_t seed = 0;
  uint64_t epoch = 0;
  uint64_t position = 0;

  bool operator==(const Cursor&) const = default;
};

// Cuts an epoch into steps and deals each step to the ranks.
class Plan {
 public:
  // With `mix_sizes`, the lengths of its Mix's sources, the job draws on them by their weights.
  Plan(const proto::Job& job, uint64_t samples, std::span<const uint64_t> mix_sizes = {});

  uint64_t length() const { return order_->length(); }
  uint64_t global_batch() const { return global_batch_; }
  // Of an epoch that runs from its start.
  uint64_t steps() const;

  bool HasStep(uint64_t position) const;

  // The rest require HasStep(position).

  // The next step's position, or the epoch's length after the last step.
  uint64_t After(uint64_t position) const;
  uint32_t Rows(uint64_t position) const;
  // Rows that are not padding. They come first.
  uint32_t ValidRows(uint64_t position) const;
  uint64_t PositionOfRow(uint64_t position, uint32_t row) const {
    return position + row * world_size_ + rank_;
  }
  // Replaces `samples` with this rank's share of the step.
  void Deal(const Cursor& at, std::vector<Sample>& samples);

 private:
  uint64_t Taken(uint64_t position) const;

  std::unique_ptr<Order> order_;
  uint64_t rank_;
  uint64_t world_size_;
  uint64_t global_batch_;
  uint64_t end_;  // The length, less what the sampler trims.
  bool drop_last_;
};

}  // namespace seedfeed
