// The vector types and helpers that the decoder's and the resampler's kernels share. The scalar
// target has none of them, since its vectors cannot be viewed as narrower lanes.
#if defined(SEEDFEED_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SEEDFEED_VECTORS_INL_H_
#undef SEEDFEED_VECTORS_INL_H_
#else
#define SEEDFEED_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstring>

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace seedfeed::vectors::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// A vector is two blocks of 16 bytes from AVX2 on, and otherwise one. AVX-512's four blocks are
// not used: they would save about 3% of a worker's time in the IDCT, but double each row's padding.
inline constexpr size_t kBlocks = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2 ? 2 : 1;
inline constexpr size_t kVectorBytes = 16 * kBlocks;
inline constexpr hn::FixedTag<uint8_t, kVectorBytes> kU8;
inline constexpr hn::FixedTag<int16_t, kVectorBytes / 2> kI16;
inline constexpr hn::FixedTag<uint16_t, kVectorBytes / 2> kU16;
inline constexpr hn::FixedTag<int32_t, kVectorBytes / 4> kI32;
using U8s = hn::Vec<decltype(kU8)>;
using I16s = hn::Vec<decltype(kI16)>;
using I32s = hn::Vec<decltype(kI32)>;

// Loads the first block from `first`, and any second from `gap` bytes later.
template <typename D = decltype(kU8)>
HWY_INLINE U8s LoadBlocks(const void* first, [[maybe_unused]] ptrdiff_t gap, D d = {}) {
  const auto* bytes = static_cast<const uint8_t*>(first);
  if constexpr (kBlocks == 2) {
    const hn::Half<D> half;
    return hn::Combine(d, hn::LoadU(half, bytes + gap), hn::LoadU(half, bytes));
  } else {
    return hn::LoadU(d, bytes);
  }
}

// Builds the table for a byte shuffle within each block. A negative place gives a zero byte.
template <typename Place>
HWY_INLINE U8s Shuffle(Place place) {
  alignas(16) std::array<uint8_t, 16> table;
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) table[i] = place(i) < 0 ? 0x80 : static_cast<uint8_t>(place(i));
  return hn::LoadDup128(kU8, table.data());
}

// A "pair" is two 16-bit values in one 32-bit lane. This puts the same pair in every lane.
HWY_INLINE I16s RepeatPair(const int16_t* pair) {
  int32_t both = 0;
  std::memcpy(&both, pair, sizeof both);
  return hn::BitCast(kI16, hn::Set(kI32, both));
}

// Multiplies each pair by a pair of weights, and adds the two products.
HWY_INLINE I32s WeighPairs(I16s pairs, I16s weights) {
  I32s odd = hn::Zero(kI32);
  const I32s even = hn::ReorderWidenMulAccumulate(kI32, pairs, weights, hn::Zero(kI32), odd);
  return hn::RearrangeToOddPlusEven(even, odd);
}

// Makes pairs from the 16 bits of each 32-bit lane of `low` and `high` that start at these bits.
template <int kLowBit, int kHighBit = kLowBit, typename Vector>
HWY_INLINE I16s Pair(Vector low, Vector high) {
  I32s first = hn::BitCast(kI32, low);
  I32s second = hn::BitCast(kI32, high);
  if constexpr (kLowBit != 0) first = hn::ShiftRight<kLowBit>(first);
  if constexpr (kHighBit != 16) second = hn::ShiftLeft<16 - kHighBit>(second);
  return hn::OddEven(hn::BitCast(kI16, second), hn::BitCast(kI16, first));
}

// Clamps two vectors to 8 bits. Each block of the result has 8 levels from `low` and then 8 from
// `high`. Highway 1.0.3 has no such operation, though x86 has an instruction for it.
HWY_INLINE U8s PackLevels(I16s low, I16s high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return U8s{_mm256_packus_epi16(low.raw, high.raw)};
#else
  const hn::Half<decltype(kU8)> half;
  return hn::Combine(kU8, hn::DemoteTo(half, high), hn::DemoteTo(half, low));
#endif
}

// Clamps two vectors to 8 bits, and returns levels that come from each in turn.
HWY_INLINE U8s ZipLevels(I16s even, I16s odd) {
  return hn::TableLookupBytes(PackLevels(even, odd),
                              Shuffle([](int i) { return i % 2 * 8 + i / 2; }));
}

}  // namespace seedfeed::vectors::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
