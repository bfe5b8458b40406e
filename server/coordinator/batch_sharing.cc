#include "server/coordinator/batch_sharing.h"

#include "common/base/hash.h"

namespace seedfeed {
namespace {

// Two jobs have the same identity if the same seed and samples give them the same batch. The rank
// is included because another rank never asks for the same batch. The timeout is included so that a
// job never waits for a batch that is being made under a longer timeout.
std::string Identity(const proto::Open& open, uint64_t slot_bytes) {
  const proto::Job& job = open.job();
  return fmt::format("{} {} {} {} {} {} {} {} {} {}", slot_bytes, open.catalog().fingerprint(),
                     open.catalog().file_versions(), open.subset_hash(), open.substitutes_hash(),
                     job.batch_size(), job.rank(), job.on_error(), job.timeout(),
                     job.source().SerializeAsString());
}

BatchCache::BatchHash HashOf(const RequestRecord& request, std::span<const Sample> samples) {
  const XXH128_hash_t bits = XXH3_128bits_withSeed(
      samples.data(), samples.size_bytes(),
      Hash().Number(request.seed).Number(request.epoch).Number(request.valid_rows).value());
  return {bits.low64, bits.high64};
}

}  // namespace

void BatchSharing::Claim::Release(bool succeeded) {
  waiter.reset();
  const std::shared_ptr<BatchCache::Entry> released = std::move(entry);
  if (released && sharing == Sharing::kLead) released->Settle(succeeded);
}

BatchSharing::BatchSharing(BatchCaches& caches, const proto::Open& open, uint64_t slot_bytes)
    : cache_(caches.For(Identity(open, slot_bytes), slot_bytes)) {
  cache_->Join(this, std::nullopt);
}

Scheduler::Work BatchSharing::Decide(const RequestRecord& request, std::span<const Sample> samples,
                                     Claim& claim, const BatchCache::Waiter& retry) {
  cache_->Join(this, request.seed);
  if (!cache_->shared()) return Scheduler::Work::kMake;
  const BatchCache::BatchHash hash = HashOf(request, samples);
  const std::shared_ptr<BatchCache::Entry> found = cache_->Find(hash);
  if (!found) {
    claim.entry = cache_->Start(hash, request.seed);
    if (claim.entry) claim.sharing = Sharing::kLead;
    return Scheduler::Work::kMake;
  }
  if (found->state == BatchCache::Entry::kReady) {
    claim.entry = found;
    claim.sharing = Sharing::kFollow;
    return Scheduler::Work::kCopy;
  }
  // An urgent batch does not wait, since the other job may have it far back in its queue.
  if (request.kind == RequestKind::kUrgent) return Scheduler::Work::kMake;
  claim.waiter = std::make_shared<BatchCache::Waiter>(retry);
  found->waiters.push_back(claim.waiter);
  return Scheduler::Work::kHold;
}

}  // namespace seedfeed
