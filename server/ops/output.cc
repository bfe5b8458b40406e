#include "server/ops/output.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/ops/output.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace seedfeed::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Splits `pixels` interleaved ones into planes that lie `plane` bytes apart.
void Split(const uint8_t* in, size_t channels, size_t pixels, uint8_t* out, size_t plane) {
  const hn::ScalableTag<uint8_t> d;
  const size_t lanes = hn::Lanes(d);
  if (channels == 3 && pixels >= lanes) {
    for (size_t next = 0; next < pixels; next += lanes) {
      const size_t x = std::min(next, pixels - lanes);  // The last vector overlaps the one before.
      hn::Vec<decltype(d)> r, g, b;                     // NOLINT(readability-isolate-declaration)
      hn::LoadInterleaved3(d, in + 3 * x, r, g, b);
      hn::StoreU(r, d, out + x);
      hn::StoreU(g, d, out + plane + x);
      hn::StoreU(b, d, out + 2 * plane + x);
    }
    return;
  }
  for (size_t c = 0; c < channels; ++c) {
    for (size_t x = 0; x < pixels; ++x) out[c * plane + x] = in[x * channels + c];
  }
}

void ToFloats(const uint8_t* in, size_t count, float scale, float bias, float* out) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> whole;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  size_t x = 0;
  for (; x + hn::Lanes(d) <= count; x += hn::Lanes(d)) {
    const auto level = hn::ConvertTo(d, hn::PromoteTo(whole, hn::LoadU(bytes, in + x)));
    hn::StoreU(hn::Add(hn::Mul(level, hn::Set(d, scale)), hn::Set(d, bias)), d, out + x);
  }
  for (; x < count; ++x) out[x] = static_cast<float>(in[x]) * scale + bias;
}

void WritePlanes(const Image& image, const Output& output, std::byte* out) {
  const size_t width = image.width;
  const size_t plane = width * image.height;
  constexpr size_t kRun = 1024;
  std::array<uint8_t, kRun * kMaxChannels> levels;
  for (int y = 0; y < image.height; ++y) {
    if (output.dtype == DType::kUint8) {
      Split(image.Row(y), image.channels, width, reinterpret_cast<uint8_t*>(out) + y * width,
            plane);
      continue;
    }
    for (size_t x = 0; x < width; x += kRun) {
      const size_t run = std::min(kRun, width - x);
      Split(image.Row(y) + x * image.channels, image.channels, run, levels.data(), kRun);
      for (int c = 0; c < image.channels; ++c) {
        ToFloats(&levels[c * kRun], run, output.scale[c], output.bias[c],
                 reinterpret_cast<float*>(out) + c * plane + y * width + x);
      }
    }
  }
}

}  // namespace
}  // namespace seedfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed {

HWY_EXPORT(WritePlanes);

void WriteOutput(const Image& image, const Output& output, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(WritePlanes)(image, output, out);
}

}  // namespace seedfeed
#endif
