#include "seedfeed/batch.h"

#include "client/cpp/sequences.h"
#include "common/base/fail.h"

namespace seedfeed {

void Field::Require(std::string_view kind, std::size_t bits) const {
  const std::string wanted = std::string(kind) + (kind == "bool" ? "" : std::to_string(bits));
  if (wanted != NameOf(dtype_)) Fail("field '{}' holds {}, not {}", name_, NameOf(dtype_), wanted);
}

Field Field::row(std::size_t row) const {
  const std::size_t rows = shape_.empty() ? 0 : shape_[0];
  if (row >= rows) Fail("field '{}' has {} rows, so there is no row {}", name_, rows, row);
  Field one;
  one.name_ = name_;
  one.dtype_ = dtype_;
  if (ragged()) {
    std::tie(one.shape_, one.bytes_) = cells_[row];
  } else {
    one.shape_.assign(shape_.begin() + 1, shape_.end());
    one.bytes_ = bytes_.subspan(bytes_.size() / rows * row, bytes_.size() / rows);
  }
  return one;
}

std::span<std::byte> Field::bytes() const {
  if (ragged()) Fail("the rows of field '{}' differ in size; read each with row()", name_);
  return bytes_;
}

std::string_view Field::text() const {
  const std::span<const uint8_t> bytes = as<const uint8_t>();
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

std::vector<std::int32_t> Batch::SequenceBounds() const {
  return seedfeed::SequenceBounds((*this)["position_ids"].as<const std::int64_t>());
}

const Field& Batch::operator[](std::string_view name) const {
  std::string names;
  for (const Field& field : fields_) {
    if (field.name() == name) return field;
  }
  for (const Field& field : fields_) names += " '" + field.name() + "'";
  Fail("the batch has no field '{}'; it has{}", name, names);
}

}  // namespace seedfeed
