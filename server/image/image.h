#pragma once

#include <algorithm>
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
  int bottom() const { return top + height; }
  int right() const { return left + width; }
  bool operator==(const Box&) const = default;
};

// Returns the smallest box that holds both.
inline Box Enclosing(const Box& a, const Box& b) {
  const int top = std::min(a.top, b.top);
  const int left = std::min(a.left, b.left);
  return {top, left, std::max(a.bottom(), b.bottom()) - top, std::max(a.right(), b.right()) - left};
}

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

// Pixels that are already in the arena, and that an op may change in place.
class OwnedImage : public LazyImage {
 public:
  explicit OwnedImage(const Image& image) : image_(image) {}
  Size size() const override { return image_.size(); }
  Image Read(const Box& box) override { return image_.Crop(box); }

 private:
  Image image_;
};

// Pixels that are already in memory, and that others read too. An op that changes them gets a copy.
class SharedImage : public LazyImage {
 public:
  SharedImage(const Image& whole, Arena& arena)
      : SharedImage(whole.size(), Box::Whole(whole.size()), whole, arena) {}
  // `pixels` are the part `held` of an image of this size. No other part may be read.
  SharedImage(Size size, const Box& held, const Image& pixels, Arena& arena)
      : size_(size), held_(held), pixels_(pixels), arena_(arena) {}

  Size size() const override { return size_; }
  Image Read(const Box& box) override { return Peek(box).Copy(arena_); }
  Image Peek(const Box& box) override {
    return pixels_.Crop({box.top - held_.top, box.left - held_.left, box.height, box.width});
  }

 private:
  Size size_;
  Box held_;
  Image pixels_;
  Arena& arena_;
};

}  // namespace seedfeed
