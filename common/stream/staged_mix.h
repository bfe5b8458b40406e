// The order of a Mix of named sources, whose weights may change from stage to stage.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/stream/mix_order.h"
#include "proto/job.pb.h"

namespace seedfeed {

// A Mix's stages, in a form that does not depend on the order or the scale of its weights. Two
// Mixes give their turns alike up to the first stage in which these differ.
struct Schedule {
  struct Stage {
    uint64_t start;
    std::vector<uint64_t> quotas;  // One for each of `names`.
  };

  // Throws if the names or the stages are invalid, or too many.
  explicit Schedule(const proto::Mix& mix);

  std::vector<std::string> names;  // They are sorted.
  std::vector<size_t> places;      // For each name, this is its source's place in the Mix.
  std::vector<Stage> stages;       // A stage that changes no quota is left out.
};

std::unique_ptr<MixOrder> MakeStagedMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                             bool shuffle);

}  // namespace seedfeed
