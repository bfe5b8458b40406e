#pragma once

#include <optional>
#include <span>

#include "common/stream/plan.h"

namespace seedfeed {

// The counterpart of Plan for a custom sampler, which runs in the trainer. It turns the indices
// that the sampler yields into steps.
//
// A position counts what the sampler has yielded: its indices, or the batches of a batch sampler.
// Either way it is the same on every rank.
class CustomPlan {
 public:
  struct Options {
    std::optional<uint32_t> batch_size;  // Unset for a batch sampler.
    uint32_t rank;
    uint32_t world_size;
    // If this is set, every rank's sampler yields the same indices and the plan deals them out.
    // Otherwise a sampler yields only its own rank's.
    bool deal;
    bool in_blocks;  // See Plan::DealInBlocks.
  };

  // `indices_before` is the number of indices that the sampler yielded before `start`.
  CustomPlan(const Cursor& start, uint64_t indices_before, const Options& options)
      : options_(options), at_(start), indices_seen_(indices_before) {}

  // The number of positions in a full step.
  uint64_t stride() const {
    return uint64_t{options_.batch_size.value_or(1)} * (options_.deal ? options_.world_size : 1);
  }

  // Returns the next step, from the indices of up to stride() positions. For a batch sampler,
  // `batch_sizes` cuts them into its batches. `rows` is set to the place in `indices` of each row.
  Step Next(std::span<const uint64_t> indices, std::span<const uint64_t> batch_sizes,
            std::vector<uint64_t>& rows);

 private:
  Options options_;
  Cursor at_;
  uint64_t indices_seen_;
};

}  // namespace seedfeed
