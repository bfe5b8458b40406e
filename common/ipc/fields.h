#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/ipc/layout.h"
#include "proto/control.pb.h"
#include "seedfeed/dtype.h"

namespace seedfeed {

using Fields = google::protobuf::RepeatedPtrField<proto::Field>;

// In a field's shape, this stands for an extent that varies from row to row.
inline constexpr int64_t kVaries = -1;

struct FieldSpec {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;  // The shape of one row.
  uint64_t row_bytes;          // For a ragged field, this is the size of a RaggedRow.
  bool channels_last;
  proto::Field::Kind kind;
  bool ragged;
  bool alone;
  std::optional<uint32_t> view;

  // Returns the shape of one row of a ragged field, and its size in bytes. Throws if that
  // overflows.
  std::pair<std::vector<int64_t>, uint64_t> Measure(const RaggedRow& row) const;
};

// One row of one field.
struct Cell {
  template <typename T>
  std::span<const T> as() const {
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }

  std::vector<int64_t> shape;
  std::span<std::byte> bytes;
};

// Computes where a native batch's fields lie in its slot (see layout.h).
class BatchLayout {
 public:
  BatchLayout() = default;
  // Throws if a field has an unknown type or an impossible size.
  explicit BatchLayout(const Fields& fields);

  const std::vector<FieldSpec>& fields() const { return fields_; }
  bool has_heap() const { return has_heap_; }
  // Returns the place of the field of int64 that is named "tokens" or "input_ids", if there is one.
  std::optional<size_t> TokenField() const;
  uint64_t Offset(size_t field, uint32_t rows) const;
  // Returns where the heap's count lies.
  uint64_t HeapOffset(uint32_t rows) const { return Offset(fields_.size(), rows); }
  // Returns the size of a batch whose heap is empty.
  uint64_t Bytes(uint32_t rows) const {
    return HeapOffset(rows) + (has_heap_ ? kFieldAlignment : 0);
  }
  uint64_t LikelyBytes(uint32_t rows) const { return Bytes(rows) + rows * likely_heap_bytes_; }

  // Finds a cell in a finished batch of `rows` rows. Throws if it would lie outside `slot`.
  Cell Find(std::span<std::byte> slot, uint32_t rows, size_t field, uint32_t row) const;

 private:
  std::vector<FieldSpec> fields_;
  bool has_heap_ = false;
  uint64_t likely_heap_bytes_ = 0;
};

proto::Field MakeField(const std::string& name, DType dtype, const std::vector<int64_t>& shape,
                       proto::Field::Kind kind = proto::Field::ARRAY);

// Describes a field's values for a message, as in "float32[3, any, any]".
std::string DescribeType(const proto::Field& field);

}  // namespace seedfeed
