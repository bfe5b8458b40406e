#pragma once

#include <functional>
#include <vector>

#include "common/ipc/segment.h"
#include "server/sources/heap.h"

namespace seedfeed {

// The heap of one slot (common/ipc/layout.h), as one task sees it. Other workers may take room from
// it at the same time.
class SlotHeap : public Heap {
 public:
  // Maps at least this many of the slot's first bytes, and backs them with memory.
  using Map = std::function<Mapping(uint64_t)>;

  // `offset` is where the heap's count lies, and `slot_bytes` is the most that the slot can hold.
  SlotHeap(uint64_t offset, uint64_t slot_bytes, Map map);

  // Returns the end of the last room that this object took.
  uint64_t end() const { return end_; }

 private:
  std::byte* Allocate(uint64_t bytes, uint64_t& offset) override;

  uint64_t start_;
  uint64_t end_;
  uint64_t slot_bytes_;
  Map map_;
  // The earlier, smaller mappings are kept, since the task still writes through them.
  std::vector<Mapping> mappings_;
};

}  // namespace seedfeed
