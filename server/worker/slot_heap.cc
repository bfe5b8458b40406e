#include "server/worker/slot_heap.h"

#include <algorithm>

#include "common/base/fail.h"

namespace seedfeed {

SlotHeap::SlotHeap(uint64_t offset, uint64_t slot_bytes, Map map)
    : start_(offset + kFieldAlignment),
      end_(start_),
      slot_bytes_(slot_bytes),
      map_(std::move(map)),
      mappings_{map_(start_)} {}

std::byte* SlotHeap::Allocate(uint64_t bytes, uint64_t& offset) {
  auto& count =
      *reinterpret_cast<std::atomic<uint64_t>*>(mappings_[0].data() + start_ - kFieldAlignment);
  // The client can write to the count, so the result is not trusted.
  const uint64_t taken = count.fetch_add(AlignField(bytes), std::memory_order_relaxed);
  const uint64_t room = slot_bytes_ - start_;
  if (taken > room || bytes > room - taken || taken % kFieldAlignment != 0) {
    Fail(
        "the batch takes over {} bytes; raise SEEDFEED_MAX_BATCH_BYTES, or "
        "SEEDFEED_MAX_PREFETCH_BYTES, which all prefetched batches share",
        slot_bytes_);
  }
  offset = start_ + taken;
  end_ = std::max(end_, offset + bytes);
  if (end_ > mappings_.back().size())
    mappings_.push_back(map_(std::min(end_ + end_ / 8, slot_bytes_)));
  return mappings_.back().data() + offset;
}

}  // namespace seedfeed
