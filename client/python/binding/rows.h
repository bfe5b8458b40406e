#pragma once

#include <algorithm>
#include <vector>

#include "common/ipc/layout.h"
#include "common/stream/plan.h"

namespace seedfeed {

// A private copy of a slot's header, so that BatchInfo can outlive the batch without holding its
// slot. Python sees it as _core.Rows.
class Rows {
 public:
  // Copies the header of a batch that a worker made.
  Rows(const Step& step, const std::byte* slot, uint32_t rows)
      : bytes_(slot, slot + SlotHeader::Bytes(rows)),
        rows_(rows),
        valid_rows_(step.valid_rows),
        objects_(step.objects) {}

  // Builds the header of a batch that the trainer made. `loaded` has the sample in each row.
  Rows(const Step& step, const std::vector<uint64_t>& loaded)
      : bytes_(SlotHeader::Bytes(loaded.size())),
        rows_(static_cast<uint32_t>(loaded.size())),
        valid_rows_(step.valid_rows),
        objects_(step.objects) {
    for (uint32_t row = 0; row < rows_; ++row) {
      header().Record(row, step.samples.at(row).index, loaded[row], valid_rows_);
    }
  }

  // Builds the header of a batch whose rows are valid, and are numbered from `first`.
  static Rows Counted(uint64_t first, uint32_t rows) {
    Rows counted({.at = {}, .valid_rows = rows}, std::vector<uint64_t>());
    counted.bytes_.resize(SlotHeader::Bytes(counted.rows_ = rows));
    for (uint32_t row = 0; row < rows; ++row) {
      counted.header().Record(row, first + row, first + row, rows);
    }
    return counted;
  }

  uint32_t size() const { return rows_; }
  const std::string& objects() const { return objects_; }
  SlotHeader header() { return {bytes_.data(), rows_}; }

  // Counts the rows that hold a substitute. Padding is invalid too, but is not counted.
  size_t CountReplaced() {
    return std::ranges::count(header().valid().first(std::min(valid_rows_, rows_)), false);
  }

 private:
  std::vector<std::byte> bytes_;
  uint32_t rows_;
  uint32_t valid_rows_;
  std::string objects_;
};

}  // namespace seedfeed
