#include "common/stream/custom_plan.h"

#include <algorithm>
#include <numeric>

namespace seedfeed {

Step CustomPlan::Next(std::span<const uint64_t> indices, std::span<const uint64_t> batch_sizes,
                      std::vector<uint64_t>& rows) {
  const uint64_t ranks = options_.deal ? options_.world_size : 1;
  const uint64_t rank = options_.deal ? options_.rank : 0;
  const uint64_t positions = options_.batch_size ? indices.size() : batch_sizes.size();
  Step step{.at = at_, .number = at_.position / stride(), .after = at_.position + positions};
  // As in a Plan, a rank that would get too little at the epoch's end is padded with the last item.
  rows.clear();
  if (options_.batch_size) {
    const RankShare share{positions, rank, ranks, options_.in_blocks};
    for (uint32_t row = 0; row < share.rows(); ++row) rows.push_back(share.Offset(row));
    step.valid_rows = share.valid_rows();
  } else {
    const auto batch = batch_sizes.begin() + static_cast<ptrdiff_t>(std::min(rank, positions - 1));
    rows.resize(*batch);
    std::iota(rows.begin(), rows.end(), std::accumulate(batch_sizes.begin(), batch, uint64_t{0}));
    if (rank < positions) step.valid_rows = static_cast<uint32_t>(rows.size());
  }
  // No two visits in an epoch are equal, even on different ranks, so repeats draw differently.
  step.samples.reserve(rows.size());
  for (const uint64_t row : rows) {
    const uint64_t count = indices_seen_ + row;
    step.samples.push_back(
        {indices[row], options_.deal ? count : count * options_.world_size + options_.rank});
  }
  indices_seen_ += indices.size();
  at_.position = step.after;
  return step;
}

}  // namespace seedfeed
