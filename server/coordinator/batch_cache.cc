#include "server/coordinator/batch_cache.h"

#include <algorithm>
#include <utility>

#include "common/base/limits.h"
#include "common/ipc/segment.h"

namespace seedfeed {

void BatchCache::Entry::Settle(bool succeeded) {
  state = succeeded ? kReady : kLost;
  for (const std::weak_ptr<Waiter>& waiter : std::exchange(waiters, {})) {
    if (const std::shared_ptr<Waiter> wake = waiter.lock()) (*wake)();
  }
}

BatchCache::BatchCache(uint64_t slot_bytes, uint64_t& bytes_in_use)
    : slot_bytes_(slot_bytes),
      depth_(std::clamp<uint64_t>((uint64_t{256} << 20) / slot_bytes, 8, 64)),
      bytes_in_use_(bytes_in_use),
      segment_(MakeSegment("seedfeed-batch-cache", depth_ * slot_bytes)) {}

std::shared_ptr<BatchCache::Entry> BatchCache::Find(const BatchHash& hash) {
  for (const std::shared_ptr<Entry>& entry : entries_) {
    if (entry->hash != hash || entry->state == Entry::kLost) continue;
    if (entry->state == Entry::kReady && entry->wanted_by > 0) --entry->wanted_by;
    return entry;
  }
  return nullptr;
}

std::optional<size_t> BatchCache::FreeSlot() {
  std::optional<size_t> oldest;
  for (size_t slot = 0; slot < entries_.size(); ++slot) {
    const std::shared_ptr<Entry>& entry = entries_[slot];
    if (entry.use_count() > 1) continue;
    if (entry->state == Entry::kLost || entry->wanted_by == 0) return slot;
    if (!oldest || entry->serial < entries_[*oldest]->serial) oldest = slot;
  }
  const uint64_t budget = Limits::Get().prefetch_bytes.value() / 4;
  if (entries_.size() == depth_ || bytes_in_use_ + slot_bytes_ > budget) return oldest;
  bytes_in_use_ += slot_bytes_;
  entries_.emplace_back();
  return entries_.size() - 1;
}

std::shared_ptr<BatchCache::Entry> BatchCache::Start(const BatchHash& hash, uint64_t seed) {
  const size_t alike = std::ranges::count_if(
      seeds_, [seed](const auto& member) { return member.second.value_or(seed) == seed; });
  const std::optional<size_t> slot = alike > 1 ? FreeSlot() : std::nullopt;
  if (!slot) return nullptr;
  return entries_[*slot] = std::make_shared<Entry>(
             Entry{hash, static_cast<uint32_t>(*slot), ++started_, alike - 1});
}

std::shared_ptr<BatchCache> BatchCaches::For(const std::string& identity, uint64_t slot_bytes) {
  std::erase_if(caches_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<BatchCache> cache = caches_[identity].lock();
  if (!cache) caches_[identity] = cache = std::make_shared<BatchCache>(slot_bytes, bytes_);
  return cache;
}

}  // namespace seedfeed
