#include "server/image/image.h"

#include "common/base/fail.h"
#include "common/base/limits.h"

namespace seedfeed {

void CheckSize(int64_t height, int64_t width) {
  if (height <= 0 || width <= 0 || height > kMaxSide || width > kMaxSide) {
    Fail<BadSample>("an image cannot be {} high and {} wide: a side must be from 1 to {}", height,
                    width, kMaxSide);
  }
  const Limit& limit = Limits::Get().pixels;
  if (const uint64_t pixels = height * width; pixels > limit.value()) {
    throw BadSample(limit.Refusal("the number of pixels in the image", pixels));
  }
}

Image Image::Make(Size size, int channels, Arena& arena) {
  CheckSize(size.height, size.width);
  const ptrdiff_t stride = static_cast<ptrdiff_t>(size.width) * channels;
  return {arena.Make<uint8_t>(stride * size.height).data(), size.height, size.width, channels,
          stride};
}

Image Image::Copy(Arena& arena) const {
  const Image copy = Make(size(), channels, arena);
  for (int y = 0; y < height; ++y) std::memcpy(copy.Row(y), Row(y), row_bytes());
  return copy;
}

}  // namespace seedfeed
