#include "common/stream/mix_tree.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "common/base/fail.h"
#include "common/stream/math.h"

namespace seedfeed {

std::vector<uint64_t> QuotasOf(std::span<const double> weights, double scale) {
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  if (!(total > 0 && std::isfinite(total)) || std::ranges::min(weights) < 0) {
    Fail("the Mix's weights must be finite, not negative, and not all zero");
  }
  std::vector<uint64_t> quotas;
  for (const double weight : weights) {
    const double quota = weight > 0 ? std::max(Round(weight / total * scale), 1.0) : 0;
    quotas.push_back(static_cast<uint64_t>(quota));
  }
  return quotas;
}

MixTree::MixTree(std::span<const uint64_t> quotas) : sources_(quotas.size()) {
  std::multimap<uint64_t, size_t> lightest;
  for (size_t source = 0; source < sources_; ++source) {
    if (quotas[source] > 0) lightest.emplace(quotas[source], source);
  }
  while (lightest.size() > 1) {
    const auto left = lightest.extract(lightest.begin());
    const auto right = lightest.extract(lightest.begin());
    lightest.emplace(left.key() + right.key(), sources_ + splits_.size());
    splits_.push_back({left.key(), left.key() + right.key(), left.mapped(), right.mapped()});
  }
  root_ = lightest.begin()->second;
}

std::pair<size_t, Turn> MixTree::Find(Turn turn) const {
  size_t node = root_;
  while (node >= sources_) {
    const Split& split = splits_[node - sources_];
    const Turn before = split.LeftTurns(turn);
    const bool left = split.LeftTurns(turn + 1) != before;
    turn = left ? before : turn - before;
    node = left ? split.left : split.right;
  }
  return {node, turn};
}

std::vector<Turn> MixTree::Counts(Turn turns) const {
  std::vector<Turn> counts(sources_ + splits_.size());
  counts[root_] = turns;
  // A split was made after its branches, so going backwards meets it before them.
  for (size_t node = counts.size(); node-- > sources_;) {
    const Split& split = splits_[node - sources_];
    counts[split.left] = split.LeftTurns(counts[node]);
    counts[split.right] = counts[node] - counts[split.left];
  }
  counts.resize(sources_);
  return counts;
}

}  // namespace seedfeed
