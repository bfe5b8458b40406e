#pragma once

#include <memory>
#include <span>

#include "common/ipc/layout.h"
#include "proto/control.pb.h"
#include "server/coordinator/batch_cache.h"
#include "server/coordinator/scheduler.h"

namespace seedfeed {

// One native job's membership of a BatchCache.
class BatchSharing {
 public:
  // What one requested batch holds in the cache.
  struct Claim {
    // Gives up the claim. If this batch was being made for others too, they are told the outcome.
    void Release(bool succeeded);

    Sharing sharing = Sharing::kAlone;
    std::shared_ptr<BatchCache::Entry> entry;
    std::shared_ptr<BatchCache::Waiter> waiter;  // Set while another job is making the batch.
  };

  BatchSharing(BatchCaches& caches, const proto::Open& open, uint64_t slot_bytes);
  BatchSharing(const BatchSharing&) = delete;
  ~BatchSharing() { cache_->Leave(this); }

  const SharedFd& segment() const { return cache_->segment(); }

  // Decides whether a batch is made, copied from the cache, or held while another job makes it. A
  // held batch has `retry` called when the other job is done, and must then be decided again.
  Scheduler::Work Decide(const RequestRecord& request, std::span<const Sample> samples,
                         Claim& claim, const BatchCache::Waiter& retry);

 private:
  std::shared_ptr<BatchCache> cache_;
};

}  // namespace seedfeed
