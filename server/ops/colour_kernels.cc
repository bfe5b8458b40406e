#include "server/ops/colour_kernels.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/ops/colour_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace seedfeed::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kMostLanes = 16;
constexpr hn::CappedTag<float, kMostLanes> kReal;
constexpr hn::RebindToSigned<decltype(kReal)> kWhole;
constexpr hn::Rebind<uint8_t, decltype(kReal)> kLevel;
using Reals = hn::Vec<decltype(kReal)>;
using Levels = hn::Vec<decltype(kLevel)>;

HWY_INLINE Reals Real(float value) { return hn::Set(kReal, value); }
HWY_INLINE Reals Real(Levels levels) { return hn::ConvertTo(kReal, hn::PromoteTo(kWhole, levels)); }
HWY_INLINE Reals RealAt(const uint8_t* in) { return Real(hn::LoadU(kLevel, in)); }
HWY_INLINE Levels Cut(Reals value) { return hn::DemoteTo(kLevel, hn::ConvertTo(kWhole, value)); }

// Calls `store(i, to)` to write each vector of `width`-byte items. A last partial vector is written
// to a buffer and copied, so nothing is written past the end.
template <typename Store>
HWY_INLINE void EachVector(size_t count, size_t width, uint8_t* out, const Store& store) {
  size_t i = 0;
  for (; i + hn::Lanes(kReal) <= count; i += hn::Lanes(kReal)) store(i, out + i * width);
  if (i == count) return;
  std::array<uint8_t, 3 * kMostLanes> last;
  store(i, last.data());
  std::memcpy(out + i * width, last.data(), (count - i) * width);
}

void InterpolateLevels(uint8_t* row, const uint8_t* base, size_t bytes, float factor) {
  EachVector(bytes, 1, row, [=](size_t i, uint8_t* to) HWY_ATTR {
    const Reals from = RealAt(base + i);
    const Reals change = hn::Mul(Real(factor), hn::Sub(RealAt(row + i), from));
    hn::StoreU(Cut(hn::Add(from, change)), kLevel, to);
  });
}

void GreyPixels(const uint8_t* in, size_t pixels, uint8_t* out) {
  EachVector(pixels, 3, out, [=](size_t x, uint8_t* to) HWY_ATTR {
    Levels r, g, b;  // NOLINT(readability-isolate-declaration)
    hn::LoadInterleaved3(kLevel, in + 3 * x, r, g, b);
    // Every sum is a whole number under 2^24, and so exact.
    const Reals sum = hn::Add(hn::Add(hn::Mul(Real(r), Real(19595)), hn::Mul(Real(g), Real(38470))),
                              hn::Add(hn::Mul(Real(b), Real(7471)), Real(32768)));
    const Levels grey = Cut(hn::Mul(sum, Real(0x1p-16F)));
    hn::StoreInterleaved3(grey, grey, grey, kLevel, to);
  });
}

// Computes one RGB channel from a hue. `at` is the hue in sixths of a circle, measured from the
// point where this channel starts to fall from `top`.
HWY_INLINE Levels Channel(Reals at, Reals top, Reals range) {
  const Reals k = hn::Sub(at, hn::Mul(Real(6), hn::Floor(hn::Div(at, Real(6)))));
  const Reals drop = hn::Max(hn::Min(hn::Min(k, hn::Sub(Real(4), k)), Real(1)), Real(0));
  return Cut(hn::Add(hn::Sub(top, hn::Mul(range, drop)), Real(0.5F)));
}

void TurnHues(uint8_t* row, size_t pixels, float turn) {
  EachVector(pixels, 3, row, [=](size_t x, uint8_t* to) HWY_ATTR {
    Levels red, green, blue;  // NOLINT(readability-isolate-declaration)
    hn::LoadInterleaved3(kLevel, row + 3 * x, red, green, blue);
    const Reals r = Real(red);
    const Reals g = Real(green);
    const Reals b = Real(blue);
    const Reals top = hn::Max(hn::Max(r, g), b);
    const Reals range = hn::Sub(top, hn::Min(hn::Min(r, g), b));
    const Reals around = hn::IfThenElse(
        hn::Eq(top, r), hn::Sub(g, b),
        hn::IfThenElse(hn::Eq(top, g), hn::Add(hn::Sub(b, r), hn::Mul(range, Real(2))),
                       hn::Add(hn::Sub(r, g), hn::Mul(range, Real(4)))));
    const Reals hue = hn::Add(hn::Div(around, hn::Max(range, Real(1))), Real(6 * turn));
    hn::StoreInterleaved3(Channel(hn::Add(hue, Real(5)), top, range),
                          Channel(hn::Add(hue, Real(3)), top, range),
                          Channel(hn::Add(hue, Real(1)), top, range), kLevel, to);
  });
}

void SmoothLevels(const uint8_t* in, ptrdiff_t stride, int channels, size_t bytes, uint8_t* out) {
  EachVector(bytes, 1, out, [=](size_t i, uint8_t* to) HWY_ATTR {
    Reals sum = hn::Mul(RealAt(in + i), Real(4));
    for (const uint8_t* at : {in + i - stride, in + i, in + i + stride}) {
      sum =
          hn::Add(hn::Add(sum, RealAt(at)), hn::Add(RealAt(at - channels), RealAt(at + channels)));
    }
    hn::StoreU(Cut(hn::Add(hn::Mul(sum, Real(1.0F / 13)), Real(0.5F))), kLevel, to);
  });
}

}  // namespace
}  // namespace seedfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed {

HWY_EXPORT(InterpolateLevels);
HWY_EXPORT(GreyPixels);
HWY_EXPORT(TurnHues);
HWY_EXPORT(SmoothLevels);

void InterpolateRow(uint8_t* row, const uint8_t* base, size_t bytes, float factor) {
  HWY_DYNAMIC_DISPATCH(InterpolateLevels)(row, base, bytes, factor);
}

void GreyRow(const uint8_t* in, size_t pixels, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(GreyPixels)(in, pixels, out);
}

void TurnHueRow(uint8_t* row, size_t pixels, float turn) {
  HWY_DYNAMIC_DISPATCH(TurnHues)(row, pixels, turn);
}

void SmoothRow(const uint8_t* in, ptrdiff_t stride, int channels, size_t bytes, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(SmoothLevels)(in, stride, channels, bytes, out);
}

}  // namespace seedfeed
#endif
