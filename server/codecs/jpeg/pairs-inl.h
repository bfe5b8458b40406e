// The vector types and helpers that the IDCT and the colour conversion share. The scalar target has
// none of them, since its vectors cannot be viewed as narrower lanes.
#if defined(SEEDFEED_JPEG_PAIRS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SEEDFEED_JPEG_PAIRS_INL_H_
#undef SEEDFEED_JPEG_PAIRS_INL_H_
#else
#define SEEDFEED_JPEG_PAIRS_INL_H_
#endif

#include <hwy/highway.h>

#if HWY_TARGET != HWY_SCALAR
HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr size_t kVectorBytes = HWY_MAX_BYTES >= 32 && !HWY_HAVE_SCALABLE ? 32 : 16;
inline constexpr hn::FixedTag<uint8_t, kVectorBytes> kU8;
inline constexpr hn::FixedTag<int16_t, kVectorBytes / 2> kI16;
inline constexpr hn::FixedTag<uint16_t, kVectorBytes / 2> kU16;
inline constexpr hn::FixedTag<int32_t, kVectorBytes / 4> kI32;
using U8s = hn::Vec<decltype(kU8)>;
using I16s = hn::Vec<decltype(kI16)>;
using I32s = hn::Vec<decltype(kI32)>;

// A "pair" is two 16-bit values in one 32-bit lane. This returns low * `low_weight` + high *
// `high_weight` for each pair.
HWY_INLINE I32s Weigh(I16s pairs, int low_weight, int high_weight) {
  const I16s weights = hn::BitCast(kI16, hn::Set(kI32, high_weight * 65536 + (low_weight & 65535)));
  I32s odd = hn::Zero(kI32);
  const I32s even = hn::ReorderWidenMulAccumulate(kI32, pairs, weights, hn::Zero(kI32), odd);
  return hn::RearrangeToOddPlusEven(even, odd);
}

// Makes pairs from the 16 bits of each lane of `low` and `high` that start at these bits.
template <int kLowBit, int kHighBit = kLowBit, typename Vector>
HWY_INLINE I16s Pair(Vector low, Vector high) {
  I32s first = hn::BitCast(kI32, low);
  I32s second = hn::BitCast(kI32, high);
  if constexpr (kLowBit != 0) first = hn::ShiftRight<kLowBit>(first);
  if constexpr (kHighBit != 16) second = hn::ShiftLeft<16 - kHighBit>(second);
  return hn::OddEven(hn::BitCast(kI16, second), hn::BitCast(kI16, first));
}

// Clamps both to 8 bits, and returns bytes that come from each in turn.
HWY_INLINE U8s ClampAndZip(I16s even, I16s odd) {
  const I16s most = hn::Set(kI16, 255);
  const I16s low = hn::Min(hn::Max(even, hn::Zero(kI16)), most);
  const I16s high = hn::Min(hn::Max(odd, hn::Zero(kI16)), most);
  return hn::BitCast(kU8, hn::Or(low, hn::ShiftLeft<8>(high)));
}

}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
