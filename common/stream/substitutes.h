#pragma once

#include <optional>

#include "common/stream/random.h"

namespace seedfeed {

// The samples to try, in turn, in place of a bad one. None is the bad one itself.
class Substitutes {
 public:
  static constexpr int kTries = 32;

  Substitutes(const Key& key, uint64_t samples)
      : draws_(key, Purpose(kSubstituteKind)), bad_(key.index), samples_(samples) {}

  std::optional<uint64_t> Next() {
    if (samples_ < 2 || tried_++ >= kTries) return std::nullopt;
    const uint64_t other = draws_.Below(samples_ - 1);
    return other < bad_ ? other : other + 1;
  }

 private:
  Draws draws_;
  uint64_t bad_;
  uint64_t samples_;
  int tried_ = 0;
};

}  // namespace seedfeed
