#pragma once

#include <array>

#include "common/stream/order.h"
#include "server/sources/dataset.h"

namespace seedfeed {

// Some rows of a batch.
struct RowRange {
  uint64_t seed;
  uint64_t epoch;
  uint32_t batch_rows;
  uint32_t first_row;
  std::span<const Sample> samples;
  // Where rows are mixed: the batch's first sample, and that of the row before `first_row`, which
  // for the first row is the last.
  Sample first;
  Sample before;
};

// Writes a native job's rows into their batch. Any range can be made without the others: where rows
// are mixed, the row before it is loaded a second time.
class BatchFiller {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void Working(uint32_t row) = 0;
    // The row is whole, and holds the sample `index`.
    virtual void RecordRow(uint32_t row, uint64_t index) = 0;
  };

  // As Dataset's.
  BatchFiller(const proto::Open& open, std::span<const SharedFd> segments);

  Dataset& dataset() { return dataset_; }
  const Dataset& dataset() const { return dataset_; }
  const Fields& fields() const { return fields_; }
  const BatchLayout& layout() const { return layout_; }
  bool blends() const { return blender_ != nullptr; }

  void Fill(const RowRange& range, std::byte* slot, Workspace& workspace, Observer& observer);

 private:
  // One row as the source gives it.
  struct Unblended {
    std::vector<std::byte> bytes;
    std::vector<std::byte*> fields;
    int64_t label;
  };

  void PointAt(std::byte* slot, uint32_t rows, uint32_t row);
  uint64_t LoadUnblended(const Key& key, Unblended& row, Workspace& workspace);
  void FillBlended(const RowRange& range, std::byte* slot, Workspace& workspace,
                   Observer& observer);

  Dataset dataset_;
  Fields fields_;
  BatchLayout layout_;
  std::vector<std::byte*> out_;

  const Pipeline* blender_ = nullptr;
  size_t image_ = 0;
  size_t label_ = 0;
  BatchLayout unblended_layout_;
  std::array<Unblended, 2> unblended_{};
};

}  // namespace seedfeed
