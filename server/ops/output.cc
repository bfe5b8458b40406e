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

// Splits `pixels` interleaved pixels into one plane for each channel. The planes are `plane` bytes
// apart.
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

// Calls `action(tag, i)` over whole vectors, then over the rest a lane at a time.
template <typename Action>
HWY_INLINE void EachFloat(size_t count, const Action& action) {
  const hn::ScalableTag<float> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) action(d, i);
  for (; i < count; ++i) action(hn::CappedTag<float, 1>(), i);
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadLevels(D d, const uint8_t* in) {
  return hn::ConvertTo(
      d, hn::PromoteTo(hn::RebindToSigned<D>(), hn::LoadU(hn::Rebind<uint8_t, D>(), in)));
}

void WritePlanes(const Image& image, const Output& output, std::byte* out) {
  const size_t width = image.width;
  const size_t plane = width * image.height;
  constexpr size_t kRun = 1024;
  std::array<uint8_t, kRun * kMaxChannels> levels;
  for (int y = 0; y < image.height; ++y) {
    if (!output.floating()) {
      Split(image.Row(y), image.channels, width, reinterpret_cast<uint8_t*>(out) + y * width,
            plane);
      continue;
    }
    for (size_t x = 0; x < width; x += kRun) {
      const size_t run = std::min(kRun, width - x);
      Split(image.Row(y) + x * image.channels, image.channels, run, levels.data(), kRun);
      for (int c = 0; c < image.channels; ++c) {
        const float scale = output.from_levels.scale[c];
        const float bias = output.from_levels.bias[c];
        const uint8_t* in = &levels[c * kRun];
        float* target = reinterpret_cast<float*>(out) + c * plane + y * width + x;
        EachFloat(run, [=](auto d, size_t i) HWY_ATTR {
          const auto scaled = hn::Mul(LoadLevels(d, in + i), hn::Set(d, scale));
          hn::StoreU(hn::Add(scaled, hn::Set(d, bias)), d, target + i);
        });
      }
    }
  }
}

void WriteInterleaved(const Image& image, const Output& output, std::byte* out) {
  constexpr size_t kRun = 192;  // A multiple of any number of channels.
  std::array<float, kRun> scale;
  std::array<float, kRun> bias;
  for (size_t i = 0; i < kRun; ++i) {
    scale[i] = output.from_levels.scale[i % image.channels];
    bias[i] = output.from_levels.bias[i % image.channels];
  }
  const size_t values = image.row_bytes();
  for (int y = 0; y < image.height; ++y) {
    if (!output.floating()) std::memcpy(out + y * values, image.Row(y), values);
    for (size_t x = 0; output.floating() && x < values; x += kRun) {
      const uint8_t* in = image.Row(y) + x;
      float* target = reinterpret_cast<float*>(out) + y * values + x;
      EachFloat(std::min(kRun, values - x), [&](auto d, size_t i) HWY_ATTR {
        const auto scaled = hn::Mul(LoadLevels(d, in + i), hn::LoadU(d, &scale[i]));
        hn::StoreU(hn::Add(scaled, hn::LoadU(d, &bias[i])), d, target + i);
      });
    }
  }
}

// Shifts a magnitude right by kBits, rounding to the nearest value and halves to even.
template <int kBits, typename D>
HWY_INLINE hn::Vec<D> ShiftRounded(D d, hn::Vec<D> bits) {
  const auto odd = hn::And(hn::ShiftRight<kBits>(bits), hn::Set(d, 1));
  return hn::ShiftRight<kBits>(hn::Add(hn::Add(bits, odd), hn::Set(d, (1 << (kBits - 1)) - 1)));
}

// Converts to float16, or to bfloat16 if `brain` is set. It uses integer arithmetic, because
// Highway's own conversions truncate on some targets. The input has no NaNs.
void ToHalves(const float* in, size_t count, bool brain, uint16_t* out) {
  EachFloat(count, [=](auto d, size_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> whole;
    const hn::Rebind<uint16_t, decltype(d)> halves;
    const auto value = hn::LoadU(d, in + i);
    const auto sign =
        hn::And(hn::ShiftRight<16>(hn::BitCast(whole, value)), hn::Set(whole, 0x8000));
    const auto bits = hn::BitCast(whole, hn::Abs(value));
    auto half = ShiftRounded<16>(whole, bits);
    if (!brain) {
      const auto normal = ShiftRounded<13>(whole, hn::Sub(bits, hn::Set(whole, 112 << 23)));
      // For a result that is subnormal, adding 0.5 moves its rounded digits into the low bits of
      // the sum.
      const auto small = hn::Sub(hn::BitCast(whole, hn::Add(hn::Abs(value), hn::Set(d, 0.5F))),
                                 hn::Set(whole, 126 << 23));
      half = hn::IfThenElse(hn::Lt(bits, hn::Set(whole, 113 << 23)), small,
                            hn::Min(normal, hn::Set(whole, 0x7C00)));
    }
    hn::StoreU(hn::DemoteTo(halves, hn::Or(half, sign)), halves, out + i);
  });
}

void Interpolate(const float* own, const float* other, float share, size_t count, float* out) {
  EachFloat(count, [=](auto d, size_t i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::Mul(hn::LoadU(d, other + i), hn::Set(d, 1 - share)),
                       hn::Mul(hn::LoadU(d, own + i), hn::Set(d, share))),
               d, out + i);
  });
}

}  // namespace
}  // namespace seedfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed {

HWY_EXPORT(WritePlanes);
HWY_EXPORT(WriteInterleaved);
HWY_EXPORT(ToHalves);
HWY_EXPORT(Interpolate);

void WriteOutput(const Image& image, const Output& output, std::byte* out) {
  if (output.channels_last) return HWY_DYNAMIC_DISPATCH(WriteInterleaved)(image, output, out);
  HWY_DYNAMIC_DISPATCH(WritePlanes)(image, output, out);
}

void ConvertFloats(const float* in, size_t count, DType dtype, std::byte* out) {
  if (dtype == DType::kFloat32) {
    std::memcpy(out, in, count * sizeof(float));
    return;
  }
  HWY_DYNAMIC_DISPATCH(ToHalves)
  (in, count, dtype == DType::kBfloat16, reinterpret_cast<uint16_t*>(out));
}

void BlendFloats(const float* own, const float* other, float share, size_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(Interpolate)(own, other, share, count, out);
}

}  // namespace seedfeed
#endif
