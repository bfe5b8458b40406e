#include "common/stream/plan.h"

#include <algorithm>

#include "common/stream/mix_order.h"
#include "proto/job.pb.h"

namespace seedfeed {

Plan::Plan(const proto::Job& job, uint64_t samples, std::span<const uint64_t> mix_sizes)
    : order_(mix_sizes.empty()
                 ? Order::Make(job.sampler(), samples)
                 : MakeMixOrder(job.source().mix(), mix_sizes, job.sampler().has_shuffle())),
      rank_(job.rank()),
      world_size_(job.world_size()),
      global_batch_(job.batch_size() * world_size_),
      end_(length() - (job.sampler().trim() ? length() % world_size_ : 0)),
      drop_last_(job.drop_last()),
      dealt_by_client_(job.sampler().has_weighted()) {}

uint64_t Plan::steps() const {
  return (drop_last_ ? end_ : end_ + global_batch_ - 1) / global_batch_;
}

uint64_t Plan::rows_in_epoch() const {
  if (steps() == 0) return 0;
  const uint64_t last = PositionOfStep(steps() - 1);
  return last / world_size_ + Rows(last);
}

Step Plan::StepAt(const Cursor& at, bool with_samples) {
  Step step{at, at.position / global_batch_, After(at.position), ValidRows(at.position)};
  if (with_samples || dealt_by_client_) Deal(at, step.samples);
  return step;
}

bool Plan::HasStep(uint64_t position) const {
  return position < end_ && (!drop_last_ || end_ - position >= global_batch_);
}

uint64_t Plan::After(uint64_t position) const {
  return HasStep(position + global_batch_) ? position + global_batch_ : length();
}

uint64_t Plan::Taken(uint64_t position) const { return std::min(global_batch_, end_ - position); }

uint32_t Plan::Rows(uint64_t position) const {
  return static_cast<uint32_t>((Taken(position) + world_size_ - 1) / world_size_);
}

uint32_t Plan::ValidRows(uint64_t position) const {
  return static_cast<uint32_t>((Taken(position) + world_size_ - 1 - rank_) / world_size_);
}

void Plan::Deal(const Cursor& at, std::vector<Sample>& samples) {
  samples.resize(Rows(at.position));
  for (uint32_t row = 0; row < samples.size(); ++row) {
    const uint64_t position = std::min(at.position + row * world_size_ + rank_, end_ - 1);
    samples[row] = order_->At(at.seed, at.epoch, position);
  }
}

}  // namespace seedfeed
