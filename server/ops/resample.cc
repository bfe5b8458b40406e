#include "server/ops/resample.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/ops/resample.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace seedfeed::HWY_NAMESPACE {
namespace {

constexpr int kHalf = 1 << (kWeightBits - 1);

#if HWY_TARGET == HWY_SCALAR

uint8_t Dot(const uint8_t* in, ptrdiff_t step, const int16_t* weights, int count) {
  int sum = kHalf;
  for (int k = 0; k < count; ++k) {
    if (weights[k] != 0) sum += in[k * step] * weights[k];
  }
  return static_cast<uint8_t>(std::clamp(sum >> kWeightBits, 0, 255));
}

void FilterAcross(const Image& in, const Taps& taps, const Image& out) {
  for (int y = 0; y < out.height; ++y) {
    for (size_t i = 0; i < out.row_bytes(); ++i) {
      const size_t x = i / out.channels;
      out.Row(y)[i] = Dot(in.At(y, taps.start[x]) + i % out.channels, in.channels,
                          &taps.weights[x * taps.count], taps.count);
    }
  }
}

void FilterDown(const Image& in, const Taps& taps, const Image& out) {
  for (int y = 0; y < out.height; ++y) {
    for (size_t i = 0; i < out.row_bytes(); ++i) {
      out.Row(y)[i] = Dot(in.Row(taps.start[y]) + i, in.stride,
                          &taps.weights[static_cast<size_t>(y) * taps.count], taps.count);
    }
  }
}

#else

namespace hn = hwy::HWY_NAMESPACE;

// A vector here is one or two blocks of 16 bytes. No code below moves data between the blocks.
#if HWY_MAX_BYTES >= 32 && !HWY_HAVE_SCALABLE
#define SEEDFEED_BLOCKS 2
#else
#define SEEDFEED_BLOCKS 1
#endif
constexpr size_t kVectorBytes = size_t{16} * SEEDFEED_BLOCKS;
constexpr hn::FixedTag<uint8_t, kVectorBytes> kU8;
constexpr hn::FixedTag<int16_t, kVectorBytes / 2> kI16;
constexpr hn::FixedTag<int32_t, kVectorBytes / 4> kI32;
using U8s = hn::Vec<decltype(kU8)>;
using I16s = hn::Vec<decltype(kI16)>;
using I32s = hn::Vec<decltype(kI32)>;

// Builds the table for a byte shuffle within each block. A negative place gives a zero byte.
template <typename Place>
HWY_INLINE U8s Shuffle(Place place) {
  alignas(16) std::array<uint8_t, 16> table;
  for (int i = 0; i < 16; ++i) table[i] = place(i) < 0 ? 0x80 : static_cast<uint8_t>(place(i));
  return hn::LoadDup128(kU8, table.data());
}

HWY_INLINE I16s PairOfWeights(const int16_t* weights) {
  int32_t pair = 0;
  std::memcpy(&pair, weights, sizeof pair);
  return hn::BitCast(kI16, hn::Set(kI32, pair));
}

// Multiplies each lane's two 16-bit levels by the two weights, and adds both products to `sum`.
HWY_INLINE I32s AddPairs(I32s sum, U8s levels, I16s weights) {
  I32s odd = hn::Zero(kI32);
  const I32s even =
      hn::ReorderWidenMulAccumulate(kI32, hn::BitCast(kI16, levels), weights, hn::Zero(kI32), odd);
  return hn::Add(sum, hn::RearrangeToOddPlusEven(even, odd));
}

template <bool kClamp>
HWY_INLINE I32s Level(I32s sum) {
  const I32s level = hn::ShiftRight<kWeightBits>(sum);
  return kClamp ? hn::Min(hn::Max(level, hn::Zero(kI32)), hn::Set(kI32, 255)) : level;
}

// Builds the shuffle that Pack uses. It puts the first `lanes` results of each of four sums into
// consecutive bytes.
HWY_INLINE U8s PackingShuffle(int lanes) {
  return Shuffle([lanes](int i) { return i < 4 * lanes ? i % lanes * 4 + i / lanes : 0; });
}

template <bool kClamp>
HWY_INLINE U8s Pack(I32s a, I32s b, I32s c, I32s d, U8s order) {
  const I32s low = hn::Or(Level<kClamp>(a), hn::ShiftLeft<8>(Level<kClamp>(b)));
  const I32s high =
      hn::Or(hn::ShiftLeft<16>(Level<kClamp>(c)), hn::ShiftLeft<24>(Level<kClamp>(d)));
  return hn::TableLookupBytes(hn::BitCast(kU8, hn::Or(low, high)), order);
}

// Loads a different row into each block. The rows are `gap` bytes apart.
HWY_INLINE U8s LoadRows(const uint8_t* first, [[maybe_unused]] ptrdiff_t gap) {
#if SEEDFEED_BLOCKS == 2
  const hn::Half<decltype(kU8)> half;
  return hn::Combine(kU8, hn::LoadU(half, first + gap), hn::LoadU(half, first));
#else
  return hn::LoadU(kU8, first);
#endif
}

HWY_INLINE void StoreRows(U8s rows, uint8_t* first, [[maybe_unused]] ptrdiff_t gap) {
#if SEEDFEED_BLOCKS == 2
  const hn::Half<decltype(kU8)> half;
  hn::StoreU(hn::LowerHalf(half, rows), half, first);
  hn::StoreU(hn::UpperHalf(half, rows), half, first + gap);
#else
  hn::StoreU(rows, kU8, first);
#endif
}

// Computes one output pixel, with one channel in each lane. One load covers four taps. The shuffle
// `near` picks the first two of them, and `far` the last two.
HWY_INLINE I32s PixelSum(const uint8_t* in, ptrdiff_t gap, ptrdiff_t channels,
                         const int16_t* weights, int count, U8s near, U8s far) {
  I32s sum = hn::Set(kI32, kHalf);
  for (int k = 0; k < count; k += 4) {
    const U8s pixels = LoadRows(in + k * channels, gap);
    sum = AddPairs(sum, hn::TableLookupBytesOr0(pixels, near), PairOfWeights(weights + k));
    if (k + 2 < count) {
      sum = AddPairs(sum, hn::TableLookupBytesOr0(pixels, far), PairOfWeights(weights + k + 2));
    }
  }
  return sum;
}

// kCount is the number of taps if that is known at compile time, and otherwise 0.
template <int kCount, bool kClamp>
void Across(const Image& in, const Taps& taps, const Image& out) {
  const int count = kCount != 0 ? kCount : taps.count;
  const int channels = in.channels;
  const auto pairs_from = [channels](int tap) {
    return [=](int i) { return i % 2 == 0 ? (tap + i / 2 % 2) * channels + i / 4 : -1; };
  };
  const U8s near = Shuffle(pairs_from(0));
  const U8s far = Shuffle(pairs_from(2));
  const U8s order = PackingShuffle(channels);
  const ptrdiff_t pixel = channels;
  const int32_t* const end = taps.start.data() + taps.start.size();
  for (int y = 0; y < out.height; y += SEEDFEED_BLOCKS) {
    const ptrdiff_t in_gap = y + 1 < out.height ? in.stride : 0;
    const ptrdiff_t out_gap = y + 1 < out.height ? out.stride : 0;
    const uint8_t* row = in.Row(y);
    uint8_t* target = out.Row(y);
    const int16_t* w = taps.weights.data();
    for (const int32_t* start = taps.start.data(); start != end; start += 4, target += 4 * pixel) {
      const I32s a = PixelSum(row + start[0] * pixel, in_gap, pixel, w, count, near, far);
      const I32s b = PixelSum(row + start[1] * pixel, in_gap, pixel, w += count, count, near, far);
      const I32s c = PixelSum(row + start[2] * pixel, in_gap, pixel, w += count, count, near, far);
      const I32s d = PixelSum(row + start[3] * pixel, in_gap, pixel, w += count, count, near, far);
      w += count;
      StoreRows(Pack<kClamp>(a, b, c, d, order), target, out_gap);
    }
  }
}

template <bool kClamp>
void Down(const Image& in, const Taps& taps, const Image& out) {
  const U8s order = PackingShuffle(4);
  const U8s zero = hn::Zero(kU8);
  const ptrdiff_t stride = in.stride;
  const size_t row_bytes = out.row_bytes();
  for (int y = 0; y < out.height; ++y) {
    const int16_t* weights = &taps.weights[static_cast<size_t>(y) * taps.count];
    const uint8_t* top = in.Row(taps.start[y]);
    const int count = std::min(taps.count, in.height - taps.start[y]);
    uint8_t* target = out.Row(y);
    for (size_t x = 0; x < row_bytes; x += kVectorBytes) {
      I32s a = hn::Set(kI32, kHalf);
      I32s b = a;
      I32s c = a;
      I32s d = a;
      for (int k = 0; k < count; k += 2) {
        const U8s upper = hn::LoadU(kU8, top + k * stride + x);
        const U8s lower = hn::LoadU(kU8, top + std::min(k + 1, count - 1) * stride + x);
        const U8s left = hn::InterleaveLower(kU8, upper, lower);
        const U8s right = hn::InterleaveUpper(kU8, upper, lower);
        const I16s pair = PairOfWeights(weights + k);
        a = AddPairs(a, hn::InterleaveLower(kU8, left, zero), pair);
        b = AddPairs(b, hn::InterleaveUpper(kU8, left, zero), pair);
        c = AddPairs(c, hn::InterleaveLower(kU8, right, zero), pair);
        d = AddPairs(d, hn::InterleaveUpper(kU8, right, zero), pair);
      }
      hn::StoreU(Pack<kClamp>(a, b, c, d, order), kU8, target + x);
    }
  }
}

// Only negative weights can take a sum out of range.
bool Overshoots(const Taps& taps) { return std::ranges::min(taps.weights) < 0; }

void FilterAcross(const Image& in, const Taps& taps, const Image& out) {
  if (Overshoots(taps)) return Across<0, true>(in, taps, out);
  if (taps.count == 2) return Across<2, false>(in, taps, out);
  if (taps.count == 4) return Across<4, false>(in, taps, out);
  if (taps.count == 6) return Across<6, false>(in, taps, out);
  Across<0, false>(in, taps, out);
}

void FilterDown(const Image& in, const Taps& taps, const Image& out) {
  Overshoots(taps) ? Down<true>(in, taps, out) : Down<false>(in, taps, out);
}

#undef SEEDFEED_BLOCKS
#endif

}  // namespace
}  // namespace seedfeed::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed {
namespace {

HWY_EXPORT(FilterAcross);
HWY_EXPORT(FilterDown);

// Allocates an image with room for a whole vector after each row, so that no store needs a mask.
Image MakePadded(Size size, int channels, Arena& arena) {
  CheckSize(size.height, size.width);
  const ptrdiff_t stride = (static_cast<ptrdiff_t>(size.width) * channels + 63) / 32 * 32;
  return {arena.Make<uint8_t>(stride * size.height).data(), size.height, size.width, channels,
          stride};
}

}  // namespace

Image Resample(const Image& in, const Taps& across, const Taps& down, Arena& arena) {
  Image narrowed = in;
  if (!across.identity) {
    narrowed = MakePadded({in.height, across.outputs}, in.channels, arena);
    HWY_DYNAMIC_DISPATCH(FilterAcross)(in, across, narrowed);
  }
  if (down.identity) return narrowed;
  const Image out = MakePadded({down.outputs, across.outputs}, in.channels, arena);
  HWY_DYNAMIC_DISPATCH(FilterDown)(narrowed, down, out);
  return out;
}

}  // namespace seedfeed
#endif
