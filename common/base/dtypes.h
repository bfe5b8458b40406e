#pragma once

#include <optional>
#include <string_view>

#include "seedfeed/dtype.h"

namespace seedfeed {

inline std::optional<DType> DTypeNamed(std::string_view name) {
  for (uint32_t value = 0; SizeOf(DType{value}) != 0; ++value) {
    if (NameOf(DType{value}) == name) return DType{value};
  }
  return std::nullopt;
}

inline bool IsInteger(DType dtype) {
  return std::string_view(NameOf(dtype)).find("int") != std::string_view::npos;
}

// Converts `count` values of an integer type to int64. `in` need not be aligned.
void WidenIntegers(const void* in, DType dtype, size_t count, int64_t* out);

// Returns the value at `in`, which need not be aligned, or nothing for a type that C++ lacks.
std::optional<double> RealAt(const void* in, DType dtype);

}  // namespace seedfeed
