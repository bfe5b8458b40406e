#pragma once

#include <optional>
#include <span>

#include "common/stream/plan.h"

namespace seedfeed {

// The counterpart of Plan for a custom sampler, which runs in the trainer. It turns the batches of
// indices that the sampler yields into steps.
//
// A position counts this rank's indices, or the batches of a batch sampler. Either way it is the
// same on every rank.
class CustomPlan {
 public:
  // `batch_size` is unset for a batch sampler. `indices_before` is the number of indices that the
  // sampler yielded before `start`.
  CustomPlan(const Cursor& start, uint64_t indices_before, std::optional<uint32_t> batch_size,
             uint32_t rank, uint32_t world_size)
      : at_(start),
        indices_seen_(indices_before),
        batch_size_(batch_size),
        rank_(rank),
        world_size_(world_size) {}

  // Returns the step that holds the sampler's next batch.
  Step Next(std::span<const uint64_t> indices) {
    Step step{.at = at_,
              .number = at_.position / batch_size_.value_or(1),
              .after = at_.position + (batch_size_ ? indices.size() : 1),
              .valid_rows = static_cast<uint32_t>(indices.size())};
    step.samples.reserve(indices.size());
    // No two visits in an epoch are equal, even on different ranks, so repeats draw differently.
    for (const uint64_t index : indices) {
      step.samples.push_back({index, indices_seen_++ * world_size_ + rank_});
    }
    at_.position = step.after;
    return step;
  }

 private:
  Cursor at_;
  uint64_t indices_seen_;
  std::optional<uint32_t> batch_size_;
  uint64_t rank_;
  uint64_t world_size_;
};

}  // namespace seedfeed
