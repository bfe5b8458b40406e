#pragma once

#include "server/codecs/codec.h"

namespace seedfeed {

// How stored pixels become upright: mirror the stored image, then swap its axes.
class Orientation {
 public:
  Orientation() = default;
  // A missing or damaged tag means upright, as it does to viewers.
  explicit Orientation(Bytes exif);

  Size Upright(Size stored) const {
    return transposed_ ? Size{stored.width, stored.height} : stored;
  }
  // The stored pixels that an upright box shows.
  Box Stored(const Box& upright, Size stored) const;
  Image Turn(const Image& stored, Arena& arena) const;

 private:
  bool mirror_x_ = false;
  bool mirror_y_ = false;
  bool transposed_ = false;
};

}  // namespace seedfeed
