#include "common/stream/order.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "common/base/fail.h"
#include "common/stream/buckets.h"
#include "common/stream/math.h"
#include "proto/job.pb.h"

namespace seedfeed {
namespace {

using SeedAndEpoch = std::optional<std::pair<uint64_t, uint64_t>>;

class Sequential : public Order {
 public:
  explicit Sequential(uint64_t samples) : samples_(samples) {}
  uint64_t length() const override { return samples_; }
  Sample At(uint64_t /*seed*/, uint64_t /*epoch*/, uint64_t position) override {
    return {.index = position};
  }

 private:
  uint64_t samples_;
};

class Shuffle : public Sequential {
 public:
  using Sequential::Sequential;

  Sample At(uint64_t seed, uint64_t epoch, uint64_t position) override {
    if (keyed_for_ != std::pair(seed, epoch)) {
      permutation_.emplace(length(), Draws({.seed = seed, .epoch = epoch}, Purpose(kOrderKind)));
      keyed_for_ = {seed, epoch};
    }
    return {.index = (*permutation_)(position)};
  }

 private:
  SeedAndEpoch keyed_for_;
  std::optional<Permutation> permutation_;
};

class WeightedWithReplacement : public Sequential {
 public:
  explicit WeightedWithReplacement(const proto::Sampler::Weighted& spec)
      : Sequential(spec.num_samples()) {
    std::partial_sum(spec.weights().begin(), spec.weights().end(), std::back_inserter(sums_));
  }

  Sample At(uint64_t seed, uint64_t epoch, uint64_t position) override {
    Draws draws({.seed = seed, .epoch = epoch, .visit = position}, Purpose(kWeightedKind));
    // The target is in (0, total], so the first sum that reaches it belongs to a positive weight.
    const double target = std::max((1 - draws.Unit()) * sums_.back(), 0x1p-1074);
    const auto found = std::lower_bound(sums_.begin(), sums_.end(), target);
    return {.index = static_cast<uint64_t>(found - sums_.begin()), .visit = position};
  }

 private:
  std::vector<double> sums_;
};

// Each index draws a time from the exponential distribution whose rate is its weight. The order is
// the indices sorted by their times.
class WeightedWithoutReplacement : public Sequential {
 public:
  explicit WeightedWithoutReplacement(const proto::Sampler::Weighted& spec)
      : Sequential(spec.num_samples()), weights_(spec.weights().begin(), spec.weights().end()) {}

  Sample At(uint64_t seed, uint64_t epoch, uint64_t position) override {
    if (keyed_for_ != std::pair(seed, epoch)) {
      Draws draws({.seed = seed, .epoch = epoch}, Purpose(kWeightedKind, 1));
      arrivals_.clear();
      for (uint64_t index = 0; index < weights_.size(); ++index) {
        const double time = -Log(1 - draws.Unit());
        if (weights_[index] > 0) arrivals_.emplace_back(time / weights_[index], index);
      }
      std::sort(arrivals_.begin(), arrivals_.end());
      keyed_for_ = {seed, epoch};
    }
    return {.index = arrivals_[position].second};
  }

 private:
  std::vector<double> weights_;
  SeedAndEpoch keyed_for_;
  std::vector<std::pair<double, uint64_t>> arrivals_;
};

std::unique_ptr<Order> MakeWeighted(const proto::Sampler::Weighted& spec, uint64_t samples) {
  const auto& weights = spec.weights();
  if (static_cast<uint64_t>(weights.size()) > samples) {
    Fail("the sampler has {} weights, but the dataset has {} samples", weights.size(), samples);
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!(total > 0 && std::isfinite(total)) ||
      *std::min_element(weights.begin(), weights.end()) < 0) {
    Fail("the sampler's weights must be finite, not negative, and not all zero");
  }
  if (spec.num_samples() == 0 || spec.num_samples() > kMaxSamples) {
    Fail("the sampler's num_samples must be from 1 to 2^48, not {}", spec.num_samples());
  }
  if (spec.replacement()) return std::make_unique<WeightedWithReplacement>(spec);
  const auto positive =
      std::count_if(weights.begin(), weights.end(), [](double w) { return w > 0; });
  if (spec.num_samples() > static_cast<uint64_t>(positive)) {
    Fail("cannot draw {} samples without replacement from {} positive weights", spec.num_samples(),
         positive);
  }
  return std::make_unique<WeightedWithoutReplacement>(spec);
}

}  // namespace

Permutation::Permutation(uint64_t size, Draws draws) : size_(size) {
  if (size <= kMaxTable) {
    table_.resize(size);
    std::iota(table_.begin(), table_.end(), 0);
    for (uint64_t i = size; i > 1; --i) std::swap(table_[i - 1], table_[draws.Below(i)]);
    return;
  }
  const auto bits = static_cast<int>(std::bit_width(size - 1));
  low_bits_ = bits / 2;
  high_bits_ = bits - low_bits_;
  for (uint64_t& key : round_keys_) key = draws.Word();
}

uint64_t Permutation::operator()(uint64_t position) const {
  if (size_ <= kMaxTable) return table_[position];
  const uint64_t low_mask = (uint64_t{1} << low_bits_) - 1;
  const uint64_t high_mask = (uint64_t{1} << high_bits_) - 1;
  uint64_t x = position;
  // The Feistel network permutes a range of less than twice the size. It is applied again until the
  // result is below the size, which takes fewer than two applications on average.
  do {
    uint64_t low = x & low_mask;
    uint64_t high = x >> low_bits_;
    for (size_t round = 0; round < round_keys_.size(); round += 2) {
      high = (high + Scramble(low ^ round_keys_[round])) & high_mask;
      low = (low + Scramble(high ^ round_keys_[round + 1])) & low_mask;
    }
    x = high << low_bits_ | low;
  } while (x >= size_);
  return x;
}

std::unique_ptr<Order> Order::Make(const proto::Sampler& sampler, uint64_t samples) {
  if (samples > kMaxSamples) Fail("the dataset has {} samples; the limit is 2^48", samples);
  if (sampler.has_weighted()) return MakeWeighted(sampler.weighted(), samples);
  if (sampler.has_buckets()) return std::make_unique<BucketOrder>(sampler.buckets(), samples);
  if (sampler.has_shuffle()) return std::make_unique<Shuffle>(samples);
  return std::make_unique<Sequential>(samples);
}

}  // namespace seedfeed
