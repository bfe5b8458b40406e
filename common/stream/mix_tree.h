#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace seedfeed {

// The number of a turn in a run, which can pass 2^64 in a side epoch.
using Turn = __uint128_t;

// Turns weights into whole numbers that add up to about `scale`. A positive weight gets at least 1.
// Throws unless the weights are finite, not negative, and not all zero.
std::vector<uint64_t> QuotasOf(std::span<const double> weights, double scale);

// Divides turns among sources in proportion to their quotas (docs/stream.md, "Orders").
//
// The sources are the leaves of a binary tree. Each inner node, or split, divides its turns between
// its two branches. It does so by a formula, so any turn can be computed without those before it.
//
// The tree is built by joining the two lightest nodes first. Quotas then grow quickly towards the
// root, so the splits higher up add little rounding error to a source's count.
class MixTree {
 public:
  // At least one quota must be positive.
  explicit MixTree(std::span<const uint64_t> quotas);

  // Returns the source that has a turn, and how many turns that source had before it.
  std::pair<size_t, Turn> Find(Turn turn) const;
  // Returns how many of the first `turns` each source has.
  std::vector<Turn> Counts(Turn turns) const;

 private:
  struct Split {
    // Returns how many of the split's first `turns` go to its left branch.
    Turn LeftTurns(Turn turns) const {
      return turns / quota * left_quota + (turns % quota * left_quota + quota / 2) / quota;
    }

    uint64_t left_quota;
    uint64_t quota;
    size_t left;  // A node number. The sources come first, and the splits after them.
    size_t right;
  };

  size_t sources_;
  std::vector<Split> splits_;
  size_t root_ = 0;
};

}  // namespace seedfeed
