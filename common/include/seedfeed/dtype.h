#pragma once

#include <cstddef>
#include <cstdint>

namespace seedfeed {

// The element type of a batch's field. Later releases may add values.
enum class DType : std::uint32_t { kUint8 = 0, kInt64 = 1, kFloat32 = 2 };

constexpr std::size_t SizeOf(DType dtype) {
  switch (dtype) {
    case DType::kUint8:
      return 1;
    case DType::kFloat32:
      return 4;
    case DType::kInt64:
      return 8;
  }
  return 0;
}

// NumPy's name for the type.
constexpr const char* NameOf(DType dtype) {
  switch (dtype) {
    case DType::kUint8:
      return "uint8";
    case DType::kInt64:
      return "int64";
    case DType::kFloat32:
      return "float32";
  }
  return "unknown";
}

}  // namespace seedfeed
