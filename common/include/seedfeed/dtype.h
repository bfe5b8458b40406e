#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace seedfeed {

// The element type of a batch's field. Later releases may add values.
enum class DType : std::uint32_t {
  kUint8,
  kInt64,
  kFloat32,
  kFloat16,
  kBfloat16,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kUint16,
  kUint32,
  kUint64,
  kFloat64,
  kFloat128,  // A long double.
  kComplex64,
  kComplex128,
  kComplex256,
};

namespace internal {

struct DTypeFacts {
  const char* name;
  std::size_t size;
};

constexpr DTypeFacts FactsOf(DType dtype) {
  constexpr auto kFacts = std::to_array<DTypeFacts>({
      {"uint8", 1},
      {"int64", 8},
      {"float32", 4},
      {"float16", 2},
      {"bfloat16", 2},
      {"bool", 1},
      {"int8", 1},
      {"int16", 2},
      {"int32", 4},
      {"uint16", 2},
      {"uint32", 4},
      {"uint64", 8},
      {"float64", 8},
      {"float128", 16},
      {"complex64", 8},
      {"complex128", 16},
      {"complex256", 32},
  });
  const auto place = static_cast<std::size_t>(dtype);
  return place < kFacts.size() ? kFacts[place] : DTypeFacts{"unknown", 0};
}

}  // namespace internal

constexpr std::size_t SizeOf(DType dtype) { return internal::FactsOf(dtype).size; }

// Returns NumPy's name for the type, or torch's for bfloat16.
constexpr const char* NameOf(DType dtype) { return internal::FactsOf(dtype).name; }

}  // namespace seedfeed
