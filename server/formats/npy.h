// The header of a file that numpy.save wrote, in any of its three versions.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "seedfeed/dtype.h"

namespace seedfeed {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";
inline constexpr uint64_t kMaxNpyHeader = 1 << 17;

struct NpyHeader {
  DType dtype{};
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  uint64_t offset = 0;  // Of the values.
};

// `head` is the start of a file of `file_bytes`. Throws unless the whole array is there and
// numeric.
NpyHeader ParseNpy(std::string_view head, uint64_t file_bytes);

// Turns big-endian values into this machine's.
void SwapBytes(std::byte* values, uint64_t bytes, DType dtype);

}  // namespace seedfeed
