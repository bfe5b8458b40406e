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

using Wholes = hn::Vec<decltype(kWhole)>;

HWY_INLINE Wholes Whole(Reals value) { return hn::ConvertTo(kWhole, value); }

// LoadPixels and StorePixels move between RGB rows and lanes that each have a pixel in their low
// three bytes. A load reads as many bytes as a whole vector has.
#if HWY_TARGET == HWY_SCALAR

HWY_INLINE Wholes LoadPixels(const uint8_t* in) {
  return hn::Set(kWhole, in[0] | in[1] << 8 | in[2] << 16);
}

HWY_INLINE void StorePixels(Wholes pixels, uint8_t* out) {
  for (int c = 0; c < 3; ++c) out[c] = static_cast<uint8_t>(hn::GetLane(pixels) >> 8 * c);
}

#else

constexpr hn::Repartition<uint8_t, decltype(kReal)> kByte;
using LaneOrder = std::array<int32_t, kMostLanes>;
using ByteOrder = std::array<uint8_t, 16>;

HWY_INLINE Wholes Reorder(Wholes lanes, const LaneOrder& order) {
  const Wholes last = hn::Set(kWhole, static_cast<int32_t>(hn::Lanes(kWhole) - 1));
  const Wholes indices = hn::Min(hn::LoadU(kWhole, order.data()), last);
  return hn::TableLookupLanes(lanes, hn::IndicesFromVec(kWhole, indices));
}

HWY_INLINE Wholes ReorderBlocks(Wholes lanes, const ByteOrder& order) {
  return hn::BitCast(
      kWhole, hn::TableLookupBytes(hn::BitCast(kByte, lanes), hn::LoadDup128(kByte, order.data())));
}

HWY_INLINE Wholes LoadPixels(const uint8_t* in) {
  static constexpr LaneOrder kLanes{0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11};
  alignas(16) static constexpr ByteOrder kBytes{0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11};
  return ReorderBlocks(Reorder(hn::BitCast(kWhole, hn::LoadU(kByte, in)), kLanes), kBytes);
}

HWY_INLINE void StorePixels(Wholes pixels, uint8_t* out) {
  static constexpr LaneOrder kLanes{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  alignas(16) static constexpr ByteOrder kBytes{0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14};
  alignas(64) std::array<int32_t, kMostLanes> packed;
  hn::Store(Reorder(ReorderBlocks(pixels, kBytes), kLanes), kWhole, packed.data());
  std::memcpy(out, packed.data(), 3 * hn::Lanes(kWhole));
}

#endif

template <int kChannel>
HWY_INLINE Reals LevelOf(Wholes pixels) {
  return hn::ConvertTo(kReal, hn::And(hn::ShiftRight<8 * kChannel>(pixels), hn::Set(kWhole, 255)));
}

HWY_INLINE Wholes PixelsOf(Wholes r, Wholes g, Wholes b) {
  return hn::Or(r, hn::Or(hn::ShiftLeft<8>(g), hn::ShiftLeft<16>(b)));
}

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

HWY_FLATTEN void GreyPixels(const uint8_t* in, size_t pixels, uint8_t* out) {
  EachVector(pixels, 3, out, [=](size_t x, uint8_t* to) HWY_ATTR {
    const Wholes rgb = LoadPixels(in + 3 * x);
    // Every sum is a whole number under 2^24, and so exact.
    const Reals sum = hn::Add(
        hn::Add(hn::Mul(LevelOf<0>(rgb), Real(19595)), hn::Mul(LevelOf<1>(rgb), Real(38470))),
        hn::Add(hn::Mul(LevelOf<2>(rgb), Real(7471)), Real(32768)));
    const Wholes grey = hn::ShiftRight<16>(Whole(sum));
    StorePixels(PixelsOf(grey, grey, grey), to);
  });
}

// Computes one RGB channel from a hue. `at` is the hue in sixths of a circle, measured from the
// point where this channel starts to fall from `top`.
HWY_INLINE Wholes Channel(Reals at, Reals top, Reals range) {
  // Rounding can only move k from just under 6 to just under 0, and both give no drop.
  const Reals k = hn::Sub(at, hn::Mul(Real(6), hn::Floor(hn::Mul(at, Real(1.0F / 6)))));
  const Reals drop = hn::Max(hn::Min(hn::Min(k, hn::Sub(Real(4), k)), Real(1)), Real(0));
  return Whole(hn::Add(hn::Sub(top, hn::Mul(range, drop)), Real(0.5F)));
}

HWY_FLATTEN void TurnHues(uint8_t* row, size_t pixels, float turn) {
  EachVector(pixels, 3, row, [=](size_t x, uint8_t* to) HWY_ATTR {
    const Wholes rgb = LoadPixels(row + 3 * x);
    const Reals r = LevelOf<0>(rgb);
    const Reals g = LevelOf<1>(rgb);
    const Reals b = LevelOf<2>(rgb);
    const Reals top = hn::Max(hn::Max(r, g), b);
    const Reals range = hn::Sub(top, hn::Min(hn::Min(r, g), b));
    const Reals around = hn::IfThenElse(
        hn::Eq(top, r), hn::Sub(g, b),
        hn::IfThenElse(hn::Eq(top, g), hn::Add(hn::Sub(b, r), hn::Mul(range, Real(2))),
                       hn::Add(hn::Sub(r, g), hn::Mul(range, Real(4)))));
    const Reals hue = hn::Add(hn::Div(around, hn::Max(range, Real(1))), Real(6 * turn));
    StorePixels(PixelsOf(Channel(hn::Add(hue, Real(5)), top, range),
                         Channel(hn::Add(hue, Real(3)), top, range),
                         Channel(hn::Add(hue, Real(1)), top, range)),
                to);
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
