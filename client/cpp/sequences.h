#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/fail.h"

namespace seedfeed {

// Returns where each sequence starts among packed tokens, and then the count of the tokens. The
// positions within a sequence count up from 0, so its last one says where it starts.
inline std::vector<int32_t> SequenceBounds(std::span<const int64_t> positions) {
  if (positions.size() > INT32_MAX) Fail("a batch of packed rows may have 2^31 - 1 tokens");
  std::vector<int32_t> bounds{static_cast<int32_t>(positions.size())};
  while (const int32_t end = bounds.back()) {
    const int64_t last = positions[end - 1];
    if (last < 0 || last >= end || positions[end - 1 - last] != 0) {
      Fail("position_ids must count up from 0 within each sequence, but token {} has {}", end - 1,
           last);
    }
    bounds.push_back(end - 1 - static_cast<int32_t>(last));
  }
  std::ranges::reverse(bounds);
  return bounds;
}

}  // namespace seedfeed
