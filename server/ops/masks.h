#pragma once

#include <span>

#include "seedfeed/dtype.h"
#include "server/ops/geometry.h"

namespace seedfeed {

// One value for each pixel of an image.
struct Mask {
  Image values;  // Its channels are the bytes of a value.
  DType dtype = DType::kUint8;
};

// These say which types a stored mask, and a delivered one, may have.
bool IsStoredMaskType(DType dtype);
bool IsDeliveredMaskType(DType dtype);

// Says which pixel of a stored mask each pixel of a finished one takes. It follows all of a
// sample's moves at once, and then serves any number of masks.
class MaskMap {
 public:
  // `last` is the last of the moves that led to an image of `size`, or null if there were none.
  MaskMap(const Move* last, Size size, Arena& arena);

  // Writes the finished mask. `mask` must have the size of the stored image. Throws if a value does
  // not fit `dtype`.
  void Write(const Mask& mask, DType dtype, std::byte* out) const;

 private:
  template <typename In, typename Out>
  void Gather(const Image& in, Out* out) const;
  void UndoAlongAxes(const Move& move, int32_t outside);
  void UndoWarp(const Move& move, int32_t outside, Arena& arena);

  Size size_;
  // These have an entry for each column and each row, or after a warp for each pixel. An entry of
  // -1 - n stands for the fill of move n, so the lesser of two is that of the later move.
  std::span<int32_t> xs_;
  std::span<int32_t> ys_;
  bool warped_ = false;
  std::span<double> fills_;
};

}  // namespace seedfeed
