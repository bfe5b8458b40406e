// Every random decision of the stream comes from here. docs/stream.md is the specification.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace seedfeed {

inline constexpr uint32_t kStreamVersion = 1;

// Identifies one use of one sample in one run. All of that sample's draws derive from it.
struct Key {
  uint64_t seed = 0;
  uint64_t epoch = 0;
  uint64_t index = 0;
  uint64_t visit = 0;
};

// The kinds of draw that no op makes. An op's kind is its field number in proto::Op.
enum Kind : uint32_t {
  kOrderKind = 1,
  kSubstituteKind = 2,
  kPythonSampleKind = 3,
  kPythonBatchKind = 4,
  kPythonSamplerKind = 5,
  kPythonSetupKind = 6,
  kWeightedKind = 7,
  kMixKind = 8,
  kPythonCallKind = 9,
  kMixBlockKind = 10,
  kBucketsKind = 11,
  kLaneKind = 12,
};

// A purpose selects one of a key's independent streams. `occurrence` numbers the ops of one kind.
constexpr uint64_t Purpose(uint32_t kind, uint32_t occurrence = 0) {
  return uint64_t{occurrence} << 32 | kind;
}

std::array<uint64_t, 4> Philox(const std::array<uint64_t, 4>& counter,
                               const std::array<uint64_t, 2>& key);

// SplitMix64's finaliser.
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return x ^ (x >> 31);
}

// A stream of random words, the same as those of numpy.random.Philox(key=[seed, purpose],
// counter=[0, visit, index, epoch]). Each method that draws consumes exactly one word.
class Draws {
 public:
  Draws(const Key& key, uint64_t purpose)
      : counter_{0, key.visit, key.index, key.epoch}, key_{key.seed, purpose} {}

  // Returns the stream that has the same key and another purpose.
  Draws For(uint64_t purpose) const {
    return {{.seed = key_[0], .epoch = counter_[3], .index = counter_[2], .visit = counter_[1]},
            purpose};
  }

  uint64_t Word() {
    if (used_ == block_.size()) {
      ++counter_[0];
      block_ = Philox(counter_, key_);
      used_ = 0;
    }
    return block_[used_++];
  }

  // Draws a real number in [0, 1).
  double Unit() { return static_cast<double>(Word() >> 11) * 0x1p-53; }
  double Uniform(double low, double high) { return low + (high - low) * Unit(); }
  // Draws an integer in [0, bound).
  uint64_t Below(uint64_t bound) {
    return static_cast<uint64_t>(static_cast<__uint128_t>(Word()) * bound >> 64);
  }
  // Draws an integer in [0, most].
  int UpTo(int most) { return static_cast<int>(Below(static_cast<uint64_t>(most) + 1)); }

 private:
  std::array<uint64_t, 4> counter_;
  std::array<uint64_t, 2> key_;
  std::array<uint64_t, 4> block_{};
  size_t used_ = 4;
};

}  // namespace seedfeed
