#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include "seedfeed/dtype.h"
#include "server/image/image.h"

namespace seedfeed {

inline constexpr int kMaxChannels = 4;
using PerChannel = std::array<float, kMaxChannels>;

// Stands for x * scale + bias. The product is rounded before the sum, with no fused multiply-add.
struct Rescale {
  PerChannel scale{1, 1, 1, 1};
  PerChannel bias{};
};

// Says what decides the size of an image. A later value is less certain.
enum class Sizing { kFixed, kStored, kDrawn };

// Describes the images that a pipeline delivers, or that it has so far.
struct Output {
  Size size;  // Unless the size is fixed, this is what it is likely to be for the first image.
  int channels = 3;
  Sizing sizing = Sizing::kStored;
  bool has_boxes = false;
  std::optional<DType> mask_dtype = {};  // It is unset if the samples have no masks.
  DType dtype = DType::kUint8;
  bool channels_last = false;
  // Converts an 8-bit level to the delivered float, including any normalisation.
  Rescale from_levels = {};
  // The level that becomes 1.0 before normalisation: 255, or 1 after ToDtype without `scale`.
  double levels_per_unit = 255;
  // Normalize's own part, which is applied to values that RandomErasing wrote before it.
  std::optional<Rescale> normalize = {};
  // The length of a blended label. It is the source's number of classes unless an op sets it.
  uint64_t classes = 0;
  bool blended = false;

  void FixSize(Size fixed) {
    size = fixed;
    sizing = Sizing::kFixed;
  }
  bool floating() const { return dtype != DType::kUint8; }
  size_t values() const { return size_t{1} * channels * size.height * size.width; }
  // Returns the index, among the output's values, of one channel of one pixel.
  size_t Place(int channel, int y, int x) const {
    const size_t pixel = size_t{1} * y * size.width + x;
    return channels_last ? pixel * channels + channel
                         : size_t{1} * channel * size.height * size.width + pixel;
  }
};

// None of these functions writes past the end of its output, since another worker may be filling
// the next row.

// Writes an image in the output's layout: as uint8, or as float32 if the output has any floating
// type.
void WriteOutput(const Image& image, const Output& output, std::byte* out);

// Converts to float32, float16 or bfloat16. It rounds to the nearest value, and halves to even.
void ConvertFloats(const float* in, size_t count, DType dtype, std::byte* out);

// Computes out = other * (1 - share) + own * share. `out` may be `own` or `other`.
void BlendFloats(const float* own, const float* other, float share, size_t count, float* out);

}  // namespace seedfeed
