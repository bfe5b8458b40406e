#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

#include "common/stream/random.h"

namespace seedfeed {

namespace proto {
class Sampler;
}

inline constexpr uint64_t kMaxSamples = uint64_t{1} << 48;
inline constexpr uint64_t kNotANumber = UINT64_MAX;

struct Sample {
  uint64_t index = 0;
  uint64_t visit = 0;  // Distinguishes the repeats of an index, so that each draws differently.

  bool operator==(const Sample&) const = default;
};

// A random permutation of [0, size). Any element is computed in constant time and memory.
class Permutation {
 public:
  Permutation(uint64_t size, Draws draws);
  uint64_t operator()(uint64_t position) const;

 private:
  // A Feistel network over a few bits is measurably uneven, so small sizes get an exact shuffle.
  static constexpr uint64_t kMaxTable = 1024;

  uint64_t size_;
  std::vector<uint16_t> table_;
  std::array<uint64_t, 8> round_keys_{};
  int low_bits_ = 0;
  int high_bits_ = 0;
};

// Says which sample is at each position of an epoch. It is not thread-safe, because it caches the
// keys of the last epoch that it was asked about.
class Order {
 public:
  // Throws if the sampler does not suit a dataset of `samples`.
  static std::unique_ptr<Order> Make(const proto::Sampler& sampler, uint64_t samples);

  virtual ~Order() = default;
  virtual uint64_t length() const = 0;
  virtual Sample At(uint64_t seed, uint64_t epoch, uint64_t position) = 0;
};

}  // namespace seedfeed
