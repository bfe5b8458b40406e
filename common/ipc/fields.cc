#include "common/ipc/fields.h"

#include "common/base/fail.h"
#include "common/ipc/layout.h"

namespace seedfeed {

BatchLayout::BatchLayout(const Fields& fields) {
  // This limit times the largest batch size still fits in 64 bits.
  constexpr uint64_t kMaxRowBytes = uint64_t{1} << 38;
  uint64_t total = 0;
  for (const proto::Field& field : fields) {
    const auto dtype = static_cast<DType>(field.dtype());
    uint64_t bytes = SizeOf(dtype);
    if (bytes == 0) Fail("field '{}' has the unknown type {}", field.name(), field.dtype());
    for (const int64_t extent : field.shape()) {
      if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMaxRowBytes) {
        Fail("one sample of field '{}' would take over 256 GiB", field.name());
      }
    }
    total += bytes;
    if (total > kMaxRowBytes) Fail("one sample would take over 256 GiB");
    fields_.push_back({field.name(),
                       dtype,
                       {field.shape().begin(), field.shape().end()},
                       bytes,
                       field.channels_last()});
  }
}

uint64_t BatchLayout::Offset(size_t field, uint32_t rows) const {
  uint64_t offset = FirstFieldOffset(rows);
  for (size_t i = 0; i < field; ++i) offset = AlignField(offset + fields_[i].row_bytes * rows);
  return offset;
}

proto::Field MakeField(const std::string& name, DType dtype, const std::vector<int64_t>& shape) {
  proto::Field field;
  field.set_name(name);
  field.set_dtype(static_cast<uint32_t>(dtype));
  field.mutable_shape()->Add(shape.begin(), shape.end());
  return field;
}

}  // namespace seedfeed
