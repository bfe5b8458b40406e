#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/image/arena.h"

namespace seedfeed {

using Bytes = std::span<const uint8_t>;

// The longest side that an image may have, as stored or after an op. It keeps sums of sides within
// an int.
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

// A view of 8-bit pixels with interleaved channels, in an Arena or in the image cache.
struct Image {
  uint8_t* data = nullptr;
  int height = 0;
  int width = 0;
  int channels = 0;
  ptrdiff_t stride = 0;  // Bytes from one row to the next.

  // Allocates an uninitialised image. Throws BadSample if its size is past a limit.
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

// An image whose pixels are produced on demand, and only for the part that is requested.
class LazyImage {
 public:
  virtual ~LazyImage() = default;
  virtual Size size() const = 0;
  // Returns exactly the pixels that the whole image has in `box`. The caller may change them. Call
  // Read or Peek at most once.
  virtual Image Read(const Box& box) = 0;
  // Like Read, but the caller must not change the pixels. That saves a copy for a cached image.
  virtual Image Peek(const Box& box) { return Read(box); }
};

}  // namespace seedfeed
