#include "server/ops/warp.h"

#include <cstring>

#include "common/base/fail.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/ops/warp.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace seedfeed::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Each lane is one pixel. A lane of Places holds one coordinate, and a lane of Pixels holds the
// pixel's levels in the bytes of an integer.
constexpr hn::CappedTag<float, 16> kPlace;
constexpr hn::RebindToSigned<decltype(kPlace)> kPixel;
using Places = hn::Vec<decltype(kPlace)>;
using Pixels = hn::Vec<decltype(kPixel)>;

HWY_INLINE Places All(float value) { return hn::Set(kPlace, value); }

// Converts coordinates to byte offsets. A coordinate outside the image takes the nearest edge
// pixel.
HWY_INLINE Pixels Offsets(Places whole, int size, ptrdiff_t stride) {
  const Places inside = hn::Min(hn::Max(whole, All(0)), All(static_cast<float>(size - 1)));
  return hn::Mul(hn::ConvertTo(kPixel, inside), hn::Set(kPixel, static_cast<int32_t>(stride)));
}

// The pixels of a square of kTaps by kTaps taps, for each lane.
template <int kTaps>
class Neighbours {
 public:
  // The square starts at `left` and `top`. The loop is scalar, because Highway's gathers need
  // aligned elements. All taps are fetched before any is used, since a vector load stalls on
  // scalar stores that have only just been made.
  HWY_INLINE Neighbours(const Image& in, Places left, Places top) {
    alignas(64) std::array<Lanes, kTaps> rows;
    alignas(64) std::array<Lanes, kTaps> columns;
    for (int i = 0; i < kTaps; ++i) {
      const Places step = All(static_cast<float>(i));
      hn::Store(Offsets(hn::Add(top, step), in.height, in.stride), kPixel, rows[i].data());
      hn::Store(Offsets(hn::Add(left, step), in.width, in.channels), kPixel, columns[i].data());
    }
    const uint8_t* const data = in.data;
    for (size_t lane = 0; lane < hn::Lanes(kPixel); ++lane) {
#pragma GCC unroll 16
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        std::memcpy(&taps_[tap][lane], data + rows[tap / kTaps][lane] + columns[tap % kTaps][lane],
                    4);
      }
    }
  }

  HWY_INLINE Pixels At(int row, int column) const {
    return hn::Load(kPixel, taps_[row * kTaps + column].data());
  }

 private:
  using Lanes = std::array<int32_t, 16>;
  alignas(64) std::array<Lanes, size_t{kTaps} * kTaps> taps_;
};

// Returns the weight of one tap for a point that lies `d` past a pixel. Tap 0 is that pixel, and
// tap 1 is the next. The cubic kernel is Pillow's.
template <int kTaps>
HWY_INLINE Places Weight(int tap, Places d) {
  const Places rest = hn::Sub(All(1), d);
  if (kTaps == 2) return tap == 0 ? rest : d;
  const Places near = tap <= 0 ? rest : d;
  const Places bend = hn::Mul(hn::Mul(d, rest), near);
  return tap == 0 || tap == 1 ? hn::Add(near, bend) : hn::Neg(bend);
}

template <int kChannel>
HWY_INLINE Places Level(Pixels pixels) {
  return hn::ConvertTo(kPlace, hn::And(hn::ShiftRight<8 * kChannel>(pixels), hn::Set(kPixel, 255)));
}

template <int kChannel>
HWY_INLINE Pixels Packed(Places sum) {
  const Places level = hn::Min(hn::Max(hn::Add(sum, All(0.5F)), All(0)), All(255));
  return hn::ShiftLeft<8 * kChannel>(hn::ConvertTo(kPixel, level));
}

template <int kTaps>
HWY_INLINE Pixels Sample(const Image& in, Places x, Places y) {
  if (kTaps == 1) return Neighbours<1>(in, x, y).At(0, 0);
  x = hn::Sub(x, All(0.5F));
  y = hn::Sub(y, All(0.5F));
  const Places left = hn::Floor(x);
  const Places top = hn::Floor(y);
  Places r = All(0);
  Places g = r;
  Places b = r;
  constexpr int kFirst = 1 - kTaps / 2;
  const Neighbours<kTaps> neighbours(in, hn::Add(left, All(kFirst)), hn::Add(top, All(kFirst)));
#pragma GCC unroll 4
  for (int j = kFirst; j <= kTaps / 2; ++j) {
#pragma GCC unroll 4
    for (int i = kFirst; i <= kTaps / 2; ++i) {
      const Pixels pixels = neighbours.At(j - kFirst, i - kFirst);
      const Places weight =
          hn::Mul(Weight<kTaps>(i, hn::Sub(x, left)), Weight<kTaps>(j, hn::Sub(y, top)));
      r = hn::Add(r, hn::Mul(weight, Level<0>(pixels)));
      g = hn::Add(g, hn::Mul(weight, Level<1>(pixels)));
      b = hn::Add(b, hn::Mul(weight, Level<2>(pixels)));
    }
  }
  return hn::Or(hn::Or(Packed<0>(r), Packed<1>(g)), Packed<2>(b));
}

template <int kTaps>
void WarpRows(const Image& in, const Projection& m, int32_t fill, const Image& out) {
  alignas(64) std::array<int32_t, 16> made;
  const auto lanes = static_cast<int>(hn::Lanes(kPlace));
  for (int row = 0; row < out.height; ++row) {
    const Places x0 = All(static_cast<float>(m[0] * 0.5 + m[1] * (row + 0.5) + m[2]));
    const Places y0 = All(static_cast<float>(m[3] * 0.5 + m[4] * (row + 0.5) + m[5]));
    const Places depth0 = All(static_cast<float>(m[6] * 0.5 + m[7] * (row + 0.5) + 1));
    for (int column = 0; column < out.width; column += lanes) {
      const Places columns = hn::ConvertTo(kPlace, hn::Iota(kPixel, column));
      Places x = hn::Add(hn::Mul(columns, All(static_cast<float>(m[0]))), x0);
      Places y = hn::Add(hn::Mul(columns, All(static_cast<float>(m[3]))), y0);
      if (m[6] != 0 || m[7] != 0) {
        const Places depth = hn::Add(hn::Mul(columns, All(static_cast<float>(m[6]))), depth0);
        x = hn::Div(x, depth);
        y = hn::Div(y, depth);
      }
      const auto inside = hn::And(hn::And(hn::Ge(x, All(0)), hn::Ge(y, All(0))),
                                  hn::And(hn::Lt(x, All(static_cast<float>(in.width))),
                                          hn::Lt(y, All(static_cast<float>(in.height)))));
      // A point outside may be infinite or not a number, and must not choose a pixel.
      x = hn::IfThenElseZero(inside, x);
      y = hn::IfThenElseZero(inside, y);
      hn::Store(hn::IfThenElse(hn::RebindMask(kPixel, inside), Sample<kTaps>(in, x, y),
                               hn::Set(kPixel, fill)),
                kPixel, made.data());
      // Each store writes past its pixel. The next pixel or row overwrites the excess, and the last
      // excess lands in the arena's slack.
      uint8_t* target = out.At(row, column);
      const ptrdiff_t stride = out.channels;
      for (int i = 0; i < lanes; ++i) std::memcpy(target + i * stride, &made[i], 4);
    }
  }
}

void WarpImage(const Image& in, const Projection& map, Filter::Kernel kernel, int32_t fill,
               const Image& out) {
  if (kernel == Filter::kNearest) return WarpRows<1>(in, map, fill, out);
  if (kernel == Filter::kBilinear) return WarpRows<2>(in, map, fill, out);
  WarpRows<4>(in, map, fill, out);
}

}  // namespace
}  // namespace seedfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed {

HWY_EXPORT(WarpImage);

Image Warp(const Image& in, const Projection& map, Size size, Filter::Kernel kernel,
           const uint8_t* fill, Arena& arena) {
  if (in.stride * in.height > INT32_MAX) Fail<BadSample>("an image over 2 GiB cannot be warped");
  const Image out = Image::Make(size, in.channels, arena);
  int32_t packed = 0;
  std::memcpy(&packed, fill, sizeof packed);
  HWY_DYNAMIC_DISPATCH(WarpImage)(in, map, kernel, packed, out);
  return out;
}

}  // namespace seedfeed
#endif
