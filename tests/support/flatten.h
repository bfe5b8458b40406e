#pragma once

#include <vector>

#include "server/image/image.h"

namespace seedfeed {

inline std::vector<uint8_t> Flatten(const Image& image) {
  std::vector<uint8_t> bytes;
  for (int y = 0; y < image.height; ++y) {
    bytes.insert(bytes.end(), image.Row(y), image.Row(y) + image.row_bytes());
  }
  return bytes;
}

}  // namespace seedfeed
