#include "common/base/dtypes.h"

#include <array>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// The loop works in runs of a fixed length, which the compiler turns into vector code.
template <typename T>
void Widen(const void* in, size_t count, int64_t* out) {
  const auto* bytes = static_cast<const char*>(in);
  std::array<T, 64> run;
  for (; count >= run.size(); count -= run.size(), bytes += sizeof run, out += run.size()) {
    std::memcpy(run.data(), bytes, sizeof run);
    for (size_t i = 0; i < run.size(); ++i) out[i] = int64_t{0} + run[i];
  }
  std::memcpy(run.data(), bytes, count * sizeof(T));
  for (size_t i = 0; i < count; ++i) out[i] = int64_t{0} + run[i];
}

}  // namespace

void WidenIntegers(const void* in, DType dtype, size_t count, int64_t* out) {
  switch (dtype) {
    case DType::kUint8:
      return Widen<uint8_t>(in, count, out);
    case DType::kInt8:
      return Widen<int8_t>(in, count, out);
    case DType::kUint16:
      return Widen<uint16_t>(in, count, out);
    case DType::kInt16:
      return Widen<int16_t>(in, count, out);
    case DType::kUint32:
      return Widen<uint32_t>(in, count, out);
    case DType::kInt32:
      return Widen<int32_t>(in, count, out);
    case DType::kUint64:
    case DType::kInt64:
      return Widen<int64_t>(in, count, out);
    default:
      Fail("{} is not an integer type", NameOf(dtype));
  }
}

std::optional<double> RealAt(const void* in, DType dtype) {
  const auto read = [in](auto value) { return std::memcpy(&value, in, sizeof value), value; };
  if (dtype == DType::kFloat32) return read(float{});
  if (dtype == DType::kFloat64) return read(double{});
  if (dtype == DType::kBool) return read(uint8_t{});
  if (!IsInteger(dtype)) return std::nullopt;
  int64_t whole = 0;
  WidenIntegers(in, dtype, 1, &whole);
  return whole;
}

}  // namespace seedfeed
