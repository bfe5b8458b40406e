#pragma once

#include <cstddef>
#include <cstdint>

#include "server/image/arena.h"

namespace seedfeed {

// No side of an image, stored or made by an op, may be longer: sums of sides then fit in an int.
inline constexpr int kMaxSide = 1 << 24;

struct Size {
  int height = 0;
  int width = 0;

  bool operator==(const Size&) const = default;
};

struct Box {
  int top = 0;
  int left = 0;
  int height = 0;
  int width = 0;

  static Box Whole(Size size) { return {0, 0, size.height, size.width}; }
  Size size() const { return {height, width}; }
  bool operator==(const Box&) const = default;
};

// A view of 8-bit pixels with interleaved channels, in an Arena.
struct Image {
  uint8_t* data = nullptr;
  int height = 0;
  int width = 0;
  int channels = 0;
  ptrdiff_t stride = 0;  // Bytes from one row to the next.

  // Throws BadSample past the limit on pixels.
  static Image Make(Size size, int channels, Arena& arena);

  Size size() const { return {height, width}; }
  size_t row_bytes() const { return static_cast<size_t>(width) * channels; }
  uint8_t* Row(int y) const { return data + y * stride; }
  uint8_t* At(int y, int x) const { return Row(y) + static_cast<ptrdiff_t>(x) * channels; }
  Image Crop(const Box& box) const {
    return {At(box.top, box.left), box.height, box.width, channels, stride};
  }
  Image Copy(Arena& arena) const;
};

// Throws BadSample if the size is empty or past a limit.
void CheckSize(int64_t height, int64_t width);

// An image whose pixels are produced only when asked for, and only the part asked for.
class LazyImage {
 public:
  virtual ~LazyImage() = default;
  virtual Size size() const = 0;
  virtual int channels() const = 0;
  // Equals that crop of the whole. At most once; the caller may change the pixels.
  virtual Image Read(const Box& box) = 0;
  // In place of Read, for a caller that will not change the pixels.
  virtual Image Peek(const Box& box) { return Read(box); }
};

}  // namespace seedfeed
