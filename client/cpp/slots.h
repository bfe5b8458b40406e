#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/forks.h"
#include "common/ipc/segment.h"

namespace seedfeed {

// Tracks the state of each slot of one open job. A lease may be destroyed on any thread and at any
// time, even after this object. Everything else must be called by one thread at a time.
class Slots {
 public:
  Slots(SharedFd segment, uint32_t count, uint64_t slot_bytes);
  Slots(const Slots&) = delete;
  // Returns the slots' memory to the system, except for slots that a batch may still be viewing.
  ~Slots();

  // Takes the lowest free slot, so that as few slots as possible are ever backed by memory.
  std::optional<uint32_t> Take();
  void Free(uint32_t slot) { (*states_)[slot] = kFree; }

  // Leaves a step's `objects` in a slot that has been taken.
  void PutObjects(uint32_t slot, std::string_view objects);

  // Returns a pointer to the slot's batch. The slot becomes free when the last copy of the pointer
  // dies.
  std::shared_ptr<std::byte> Lease(uint32_t slot, uint64_t bytes);

  // Returns true if the trainer holds so many slots that it must be given a copy of the next batch.
  bool must_copy() const;
  // Returns true if so many slots are retired that the job should be reopened with new ones.
  bool mostly_retired() const;

 private:
  // A slot is retired if the process forked while it was leased, because the child may still read
  // it.
  enum State : uint8_t { kFree, kRequested, kLeased, kRetired };

  uint32_t Count(State state) const;

  SharedFd segment_;
  uint64_t slot_bytes_;
  std::vector<Mapping> mapped_;
  std::shared_ptr<std::vector<std::atomic<State>>> states_;
  ForkDetector fork_detector_;
};

}  // namespace seedfeed
