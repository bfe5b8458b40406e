#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "seedfeed/dtype.h"

namespace seedfeed {

using Fields = google::protobuf::RepeatedPtrField<proto::Field>;

struct FieldSpec {
  std::string name;
  DType dtype;
  std::vector<int64_t> shape;  // The shape of one row.
  uint64_t row_bytes;
  bool channels_last;
};

// Computes where a native batch's fields lie in its slot (see layout.h).
class BatchLayout {
 public:
  BatchLayout() = default;
  // Throws if a field has an unknown type or an impossible size.
  explicit BatchLayout(const Fields& fields);

  const std::vector<FieldSpec>& fields() const { return fields_; }
  uint64_t Offset(size_t field, uint32_t rows) const;
  uint64_t Bytes(uint32_t rows) const { return Offset(fields_.size(), rows); }

 private:
  std::vector<FieldSpec> fields_;
};

proto::Field MakeField(const std::string& name, DType dtype, const std::vector<int64_t>& shape);

}  // namespace seedfeed
