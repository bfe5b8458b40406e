#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/ipc/fd.h"

namespace seedfeed {

// The recent batches of jobs that are the same but for their seed, so that when several ask for one
// batch, it is made once and copied to each. No client maps a shelf, and nobody waits for room on
// it: a batch that finds none, or is asked for too late, is simply made again.
class BatchCache {
 public:
  using Key = std::pair<uint64_t, uint64_t>;
  using Waiter = std::function<void()>;

  // Its slot is not reused while anything but the shelf holds the entry.
  struct Entry {
    // Ends the making, and calls the waiters. They should look for the batch again.
    void Settle(bool succeeded);

    Key key;
    uint32_t slot;
    uint64_t serial;
    size_t wanted_by;  // The jobs that are yet to ask for it.
    enum { kMaking, kReady, kLost } state = kMaking;
    std::vector<std::weak_ptr<Waiter>> waiters = {};
  };

  // Its slots count in `bytes_in_use`, which all batch_caches share.
  BatchCache(uint64_t slot_bytes, uint64_t& bytes_in_use);
  BatchCache(const BatchCache&) = delete;
  ~BatchCache() { bytes_in_use_ -= entries_.size() * slot_bytes_; }

  const SharedFd& segment() const { return segment_; }

  // A member's seed is unknown until it has asked for a batch.
  void Join(const void* member, std::optional<uint64_t> seed) { seeds_[member] = seed; }
  void Leave(const void* member) { seeds_.erase(member); }
  bool shared() const { return seeds_.size() > 1; }

  // Null if the batch is neither here nor on its way.
  std::shared_ptr<Entry> Find(const Key& key);
  // Null if no other member has this seed, or there is no room.
  std::shared_ptr<Entry> Start(const Key& key, uint64_t seed);

 private:
  std::optional<size_t> FreeSlot();

  uint64_t slot_bytes_;
  uint64_t depth_;
  uint64_t& bytes_in_use_;
  SharedFd segment_;
  std::map<const void*, std::optional<uint64_t>> seeds_;
  std::vector<std::shared_ptr<Entry>> entries_;  // By slot.
  uint64_t started_ = 0;
};

class BatchCaches {
 public:
  std::shared_ptr<BatchCache> For(const std::string& job, uint64_t slot_bytes);
  uint64_t bytes() const { return bytes_; }

 private:
  std::map<std::string, std::weak_ptr<BatchCache>> caches_;
  uint64_t bytes_ = 0;
};

}  // namespace seedfeed
