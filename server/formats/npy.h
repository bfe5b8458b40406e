// Parses the header of an .npy file, in any of the format's three versions.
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
  uint64_t offset = 0;  // Where the values start in the file.
};

// `head` holds the first bytes of a file whose size is `file_bytes`. Throws unless the array is
// numeric and the file is long enough to hold it.
NpyHeader ParseNpy(std::string_view head, uint64_t file_bytes);

// Converts big-endian values to this machine's byte order, in place.
void SwapBytes(std::byte* values, uint64_t bytes, DType dtype);

}  // namespace seedfeed
