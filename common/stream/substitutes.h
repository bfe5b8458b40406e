#pragma once

#include <optional>

#include "common/stream/random.h"

namespace seedfeed {

inline constexpr int kSubstituteTries = 32;

// Finds the sample that replaces the bad sample `key.index`, in a dataset of `samples`. Native
// sources and Python datasets both use this, so that they choose alike.
//
// `try_load(index)` is called on one candidate after another, never on the bad sample, and returns
// whether the candidate loaded. The result is the first that did, or nothing if all the tries fail.
template <typename TryLoad>
std::optional<uint64_t> LoadSubstitute(const Key& key, uint64_t samples, const TryLoad& try_load) {
  Draws draws(key, Purpose(kSubstituteKind));
  for (int tries = 0; samples > 1 && tries < kSubstituteTries; ++tries) {
    const uint64_t drawn = draws.Below(samples - 1);
    const uint64_t index = drawn < key.index ? drawn : drawn + 1;
    if (try_load(index)) return index;
  }
  return std::nullopt;
}

}  // namespace seedfeed
