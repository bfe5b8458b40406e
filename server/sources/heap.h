#pragma once

#include <cstring>

#include "common/ipc/layout.h"

namespace seedfeed {

// The memory into which the rows of ragged fields are written.
class Heap {
 public:
  virtual ~Heap() = default;

  // Finds room for a row's values, and describes it in `cell`, which is the row's RaggedRow.
  std::byte* Place(std::byte* cell, const std::array<uint64_t, 3>& extents, uint64_t bytes) {
    RaggedRow row{0, extents};
    std::byte* values = Allocate(bytes, row.offset);
    std::memcpy(cell, &row, sizeof row);
    return values;
  }

 private:
  // Returns memory that is aligned to kFieldAlignment, and sets `offset` to what finds it again.
  virtual std::byte* Allocate(uint64_t bytes, uint64_t& offset) = 0;
};

}  // namespace seedfeed
