#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/forks.h"
#include "common/ipc/segment.h"

namespace seedfeed {

// The client's account of one connection's slots. A lease may die on any thread, at any time, even
// after this object; all else is for the owner's thread.
class Slots {
 public:
  Slots(SharedFd segment, uint32_t count, uint64_t slot_bytes);
  Slots(const Slots&) = delete;
  // Frees the memory of all slots but those that may still be in view.
  ~Slots();

  // The lowest free slot, so that no more memory is touched than is needed.
  std::optional<uint32_t> Take();
  void Free(uint32_t slot) { (*states_)[slot] = kFree; }

  // The slot is free again when the last copy of the result dies.
  std::shared_ptr<std::byte> Lease(uint32_t slot, uint64_t bytes);

  // Whether the trainer has so many slots that it must not keep another.
  bool must_copy() const;
  // Whether fresh slots would relieve that.
  bool mostly_retired() const;

 private:
  // A slot that was leased while the process forked is retired: the child may still be reading it.
  enum State : uint8_t { kFree, kRequested, kLeased, kRetired };

  uint32_t Count(State state) const;

  SharedFd segment_;
  uint64_t slot_bytes_;
  std::vector<Mapping> mapped_;
  std::shared_ptr<std::vector<std::atomic<State>>> states_;
  ForkDetector fork_detector_;
};

}  // namespace seedfeed
