#include "server/codecs/orientation.h"

#include <algorithm>
#include <cstring>

namespace seedfeed {
namespace {

// Returns the orientation, which is tag 274 in the first directory of the TIFF structure, or 0.
uint64_t OrientationTag(Bytes tiff) {
  if (tiff.size() < 8) return 0;
  const bool big_endian = tiff[0] == 'M';
  const auto number = [&](uint64_t offset, size_t bytes) {
    uint64_t value = 0;
    if (offset + bytes > tiff.size()) return value;
    for (size_t i = 0; i < bytes; ++i) {
      value = value << 8 | tiff[offset + (big_endian ? i : bytes - 1 - i)];
    }
    return value;
  };
  if (number(2, 2) != 42) return 0;
  constexpr uint64_t kLongType = 4;
  const uint64_t directory = number(4, 4);
  for (uint64_t i = 0, entries = number(directory, 2); i < entries; ++i) {
    const uint64_t entry = directory + 2 + 12 * i;
    if (number(entry, 2) == 274)
      return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

}  // namespace

uint8_t Orientation::TagIn(Bytes exif) {
  const uint64_t tag = OrientationTag(exif);
  return tag >= 1 && tag <= 8 ? tag : 1;
}

Orientation::Orientation(uint8_t tag) {
  mirror_x_ = tag == 2 || tag == 3 || tag == 7 || tag == 8;
  mirror_y_ = tag == 3 || tag == 4 || tag == 6 || tag == 7;
  transposed_ = tag >= 5 && tag <= 8;
}

Box Orientation::Stored(const Box& upright, Size stored) const {
  Box box = transposed_ ? Box{upright.left, upright.top, upright.width, upright.height} : upright;
  if (mirror_x_) box.left = stored.width - box.left - box.width;
  if (mirror_y_) box.top = stored.height - box.top - box.height;
  return box;
}

Image Orientation::Turn(const Image& stored, Arena& arena) const {
  if (!mirror_x_ && !mirror_y_ && !transposed_) return stored;
  const uint8_t* origin =
      stored.At(mirror_y_ ? stored.height - 1 : 0, mirror_x_ ? stored.width - 1 : 0);
  ptrdiff_t across = mirror_x_ ? -stored.channels : stored.channels;
  ptrdiff_t down = mirror_y_ ? -stored.stride : stored.stride;
  if (transposed_) std::swap(across, down);
  const Image upright = Image::Make(Upright(stored.size()), stored.channels, arena);
  // The copy works in strips, so that reading a transposed image stays within the CPU's cache.
  constexpr int kStrip = 64;
  for (int left = 0; left < upright.width; left += kStrip) {
    const int right = std::min(left + kStrip, upright.width);
    for (int y = 0; y < upright.height; ++y) {
      uint8_t* out = upright.At(y, left);
      const auto copy = [&](size_t bytes) {
        for (int x = left; x < right; ++x, out += bytes) {
          std::memcpy(out, origin + y * down + x * across, bytes);
        }
      };
      stored.channels == 3 ? copy(3) : copy(stored.channels);  // A constant size is much faster.
    }
  }
  return upright;
}

}  // namespace seedfeed
