#include "common/stream/mix_order.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "proto/job.pb.h"

namespace seedfeed {
namespace {

// The sources are the leaves of a binary tree. Each inner node, or split, divides its turns between
// its two branches in proportion to their weights. It does so by a formula, so any position can be
// computed without the positions before it.
//
// The tree is built by joining the two lightest nodes first. Weights then grow quickly towards the
// root, so the splits higher up add little rounding error to a source's count.
class MixOrder : public Order {
 public:
  MixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes, bool shuffle)
      : shuffle_(shuffle) {
    const auto& weights = mix.weights();
    if (std::ssize(sizes) != weights.size()) {
      Fail("the Mix has {} sources but {} weights", sizes.size(), weights.size());
    }
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    if (!(total > 0 && std::isfinite(total)) || std::ranges::min(weights) < 0) {
      Fail("the Mix's weights must be finite, not negative, and not all zero");
    }
    std::multimap<uint64_t, size_t> lightest;
    uint64_t samples = 0;
    for (const uint64_t size : sizes) {
      if (size == 0 || size > kMaxSamples - samples) Fail("a Mix takes from 1 to 2^48 samples");
      const double weight = weights[static_cast<int>(parts_.size())];
      const auto quota = static_cast<uint64_t>(std::max(Round(weight / total * 0x1p48), 1.0));
      if (weight > 0) lightest.emplace(quota, parts_.size());
      parts_.push_back({samples, size});
      samples += size;
    }
    while (lightest.size() > 1) {
      const auto left = lightest.extract(lightest.begin());
      const auto right = lightest.extract(lightest.begin());
      lightest.emplace(left.key() + right.key(), parts_.size() + splits_.size());
      splits_.push_back({left.key(), left.key() + right.key(), left.mapped(), right.mapped()});
    }
    root_ = lightest.begin()->second;
    length_ = mix.has_length() ? mix.length() : samples;
    if (length_ == 0 || length_ > kMaxSamples) {
      Fail("the Mix's length must be from 1 to 2^48, not {}", length_);
    }
  }

  uint64_t length() const override { return length_; }

  Sample At(uint64_t seed, uint64_t epoch, uint64_t position) override {
    Wide turn = Wide{epoch} * length_ + position;
    size_t node = root_;
    while (node >= parts_.size()) {
      const Split& split = splits_[node - parts_.size()];
      const Wide before = split.LeftTurns(turn);
      const bool left = split.LeftTurns(turn + 1) != before;
      turn = left ? before : turn - before;
      node = left ? split.left : split.right;
    }
    Part& part = parts_[node];
    const auto visit = static_cast<uint64_t>(turn / part.size);
    const auto place = static_cast<uint64_t>(turn % part.size);
    if (!shuffle_) return {part.first + place, visit};
    if (part.keyed_for != std::pair(seed, visit)) {
      part.order.emplace(part.size, Draws({seed, 0, node, visit}, Purpose(kMixKind)));
      part.keyed_for = {seed, visit};
    }
    return {part.first + (*part.order)(place), visit};
  }

 private:
  using Wide = __uint128_t;

  struct Part {
    uint64_t first;
    uint64_t size;
    std::optional<std::pair<uint64_t, uint64_t>> keyed_for = {};
    std::optional<Permutation> order = {};
  };
  struct Split {
    // Returns how many of the split's first `turns` go to its left branch.
    Wide LeftTurns(Wide turns) const {
      return turns / quota * left_quota + (turns % quota * left_quota + quota / 2) / quota;
    }

    uint64_t left_quota;
    uint64_t quota;
    size_t left;  // A node number. The parts come first, and the splits after them.
    size_t right;
  };

  bool shuffle_;
  std::vector<Part> parts_;
  std::vector<Split> splits_;
  size_t root_ = 0;
  uint64_t length_ = 0;
};

}  // namespace

std::unique_ptr<Order> MakeMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                    bool shuffle) {
  return std::make_unique<MixOrder>(mix, sizes, shuffle);
}

}  // namespace seedfeed
