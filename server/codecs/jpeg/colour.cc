#include "server/codecs/jpeg/colour.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/jpeg/colour.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "server/image/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {
namespace {

// These are JFIF's weights of chroma, times 65536.
constexpr int kGreenFromBlue = -22554;
constexpr int kGreenFromRed = -46802;

#if HWY_TARGET == HWY_SCALAR

constexpr int kRedFromRed = 91881;
constexpr int kBlueFromBlue = 116130;

// Returns the chroma of pixel `x`. Halved chroma is three parts of the nearest sample and one of
// the next, on each halved axis. The rounding alternates between even and odd pixels.
int ChromaAt(Sampling sampling, const PlaneRows& in, size_t plane, int x) {
  if (sampling == Sampling::kGrey) return 128;
  const uint8_t* near = in.chroma[plane];
  if (sampling == Sampling::k444) return near[x];
  const int next = x % 2 == 0 ? x / 2 - 1 : x / 2 + 1;
  const int level = 3 * near[x / 2] + near[next];
  if (sampling == Sampling::k422) return (level + 1 + x % 2) >> 2;
  const uint8_t* far = in.farther[plane];
  return (3 * level + 3 * far[x / 2] + far[next] + 8 - x % 2) >> 4;
}

void Convert(Sampling sampling, const PlaneRows& in, size_t pixels, uint8_t* out) {
  for (int x = 0; x < static_cast<int>(pixels); ++x) {
    const int blue = ChromaAt(sampling, in, 0, x) - 128;
    const int red = ChromaAt(sampling, in, 1, x) - 128;
    for (const int sum :
         {kRedFromRed * red, kGreenFromBlue * blue + kGreenFromRed * red, kBlueFromBlue * blue}) {
      *out++ = static_cast<uint8_t>(std::clamp(in.luma[x] + ((sum + 32768) >> 16), 0, 255));
    }
  }
}

#else

using namespace vectors::HWY_NAMESPACE;

// Returns a constant pair in every lane. GCC 12 would build a literal anew in each turn of a loop,
// with three instructions. So the constant is read from memory that GCC must assume to change.
template <int kLow, int kHigh = kLow>
HWY_INLINE I16s Constant() {
  constexpr int32_t kPair = kHigh * 65536 + (kLow & 65535);
  alignas(32) static constexpr std::array<int32_t, 8> kLanes{kPair, kPair, kPair, kPair,
                                                             kPair, kPair, kPair, kPair};
  const int32_t* lanes = kLanes.data();
  asm("" : "+r"(lanes));
  return hn::BitCast(kI16, hn::Load(kI32, lanes));
}

// Even and odd pixels are kept in separate vectors of 16-bit lanes.
HWY_INLINE void LoadEvenAndOdd(const uint8_t* in, I16s& even, I16s& odd) {
  const auto both = hn::BitCast(kU16, hn::LoadU(kU8, in));
  even = hn::And(hn::BitCast(kI16, both), Constant<255>());
  odd = hn::BitCast(kI16, hn::ShiftRight<8>(both));
}

HWY_INLINE I16s LoadWidened(const uint8_t* in) {
  return hn::PromoteTo(kI16, hn::LoadU(hn::Rebind<uint8_t, decltype(kI16)>(), in));
}

HWY_INLINE I16s Triple(I16s levels) { return hn::Add(levels, hn::Add(levels, levels)); }

// Loads the chroma of the pixels from `x` on, less 128.
template <Sampling kSampling>
HWY_INLINE void LoadChroma(const PlaneRows& in, size_t plane, size_t x, I16s& even, I16s& odd) {
  if constexpr (kSampling == Sampling::k444) {
    LoadEvenAndOdd(in.chroma[plane] + x, even, odd);
    even = hn::Sub(even, Constant<128>());
    odd = hn::Sub(odd, Constant<128>());
  } else {
    constexpr bool kBothAxes = kSampling == Sampling::k420;
    constexpr int kShift = kBothAxes ? 4 : 2;
    const auto column = [&](ptrdiff_t side) HWY_ATTR {
      const I16s near = LoadWidened(in.chroma[plane] + x / 2 + side);
      if constexpr (!kBothAxes) return near;
      return hn::Add(Triple(near), LoadWidened(in.farther[plane] + x / 2 + side));
    };
    const I16s own = Triple(column(0));
    constexpr int kBias = (kBothAxes ? 8 : 1) - (128 << kShift);
    even = hn::ShiftRight<kShift>(hn::Add(hn::Add(own, Constant<kBias>()), column(-1)));
    odd = hn::ShiftRight<kShift>(
        hn::Add(hn::Add(own, Constant<kBias + (kBothAxes ? -1 : 1)>()), column(1)));
  }
}

// The weights of red and blue are split into a whole part and a fraction of 32768. Each fraction
// rounds as the full weight does, for all 256 levels.
HWY_INLINE I16s Red(I16s luma, I16s red) {
  return hn::Add(hn::Add(luma, red), hn::MulFixedPoint15(red, Constant<13173>()));
}

HWY_INLINE I16s Blue(I16s luma, I16s blue) {
  return hn::Add(hn::Add(luma, blue), hn::MulFixedPoint15(blue, Constant<25297>()));
}

HWY_INLINE I16s Green(I16s luma, I16s blue, I16s red) {
  const auto sum = [](I16s pairs) HWY_ATTR {
    return hn::Add(WeighPairs(pairs, Constant<kGreenFromBlue, kGreenFromRed + 65536>()),
                   hn::BitCast(kI32, Constant<32768, 0>()));
  };
  return hn::Add(hn::Sub(luma, red), Pair<16>(sum(Pair<0>(blue, red)), sum(Pair<16>(blue, red))));
}

template <Sampling kSampling>
HWY_FLATTEN void ConvertColour(const PlaneRows in, size_t pixels, uint8_t* out) {
  for (size_t x = 0; x < pixels; x += kVectorBytes) {
    // NOLINTNEXTLINE(readability-isolate-declaration)
    I16s even_luma, odd_luma, even_blue, odd_blue, even_red, odd_red;
    LoadEvenAndOdd(in.luma + x, even_luma, odd_luma);
    LoadChroma<kSampling>(in, 0, x, even_blue, odd_blue);
    LoadChroma<kSampling>(in, 1, x, even_red, odd_red);
    hn::StoreInterleaved3(
        ZipLevels(Red(even_luma, even_red), Red(odd_luma, odd_red)),
        ZipLevels(Green(even_luma, even_blue, even_red), Green(odd_luma, odd_blue, odd_red)),
        ZipLevels(Blue(even_luma, even_blue), Blue(odd_luma, odd_blue)), kU8, out + 3 * x);
  }
}

void Convert(Sampling sampling, const PlaneRows& in, size_t pixels, uint8_t* out) {
  if (sampling == Sampling::k444) return ConvertColour<Sampling::k444>(in, pixels, out);
  if (sampling == Sampling::k422) return ConvertColour<Sampling::k422>(in, pixels, out);
  if (sampling == Sampling::k420) return ConvertColour<Sampling::k420>(in, pixels, out);
  for (size_t x = 0; x < pixels; x += kVectorBytes) {
    const U8s grey = hn::LoadU(kU8, in.luma + x);
    hn::StoreInterleaved3(grey, grey, grey, kU8, out + 3 * x);
  }
}

#endif

}  // namespace
}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed::jpeg {

HWY_EXPORT(Convert);

void ConvertRow(Sampling sampling, const PlaneRows& in, size_t pixels, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(Convert)(sampling, in, pixels, out);
}

}  // namespace seedfeed::jpeg
#endif
