#include "server/codecs/jpeg/idct.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/jpeg/idct.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "server/image/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {
namespace {

// libjpeg's factorisation rounds only at the end of each pass. So each pass equals a product with
// one integer matrix, whose entries are near 8192 * sqrt(2) * cos((2 * output + 1) * input * pi /
// 16). These are its first four rows; the others mirror them, with the odd inputs negated.
constexpr std::array<std::array<int, 8>, 4> kMatrix{{
    {8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260},
    {8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436},
    {8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633},
    {8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363},
}};

// The pass down the columns keeps two bits more than a level has. The pass along the rows drops
// those, and adds the 128 that the encoder took away.
constexpr int kColumnShift = 11;
constexpr int kColumnBias = 1 << (kColumnShift - 1);
constexpr int kRowShift = 18;
constexpr int kRowBias = (128 << kRowShift) + (1 << (kRowShift - 1));

// A block's energy is the sum of value * value / 65536, each rounded down, over its coefficients.
// No 8-bit block has more than 16 before quantisation. Up to this limit, a column's results are
// within 14 bits, so libjpeg-turbo's 16-bit sums of two of them cannot overflow.
constexpr int kMostEnergy = 22;

#if HWY_TARGET == HWY_SCALAR

// Transforms eight values that are `step` apart, in place.
void Pass(int* values, size_t step, int bias, int shift) {
  std::array<int, 8> sums{};
  for (size_t i = 0; i < 4; ++i) {
    for (size_t input = 0; input < 8; ++input) {
      const int term = kMatrix[i][input] * values[input * step];
      sums[i] += term;
      sums[7 - i] += input % 2 == 0 ? term : -term;
    }
  }
  for (size_t i = 0; i < 8; ++i) values[i * step] = (sums[i] + bias) >> shift;
}

bool TransformRow(const int16_t* blocks, size_t count, const Steps& steps, uint8_t* out,
                  size_t stride) {
  for (size_t block = 0; block < count; ++block) {
    std::array<int, kBlockValues> values{};
    int energy = 0;
    for (size_t k = 0; k < kBlockValues; ++k) {
      const int value = static_cast<int16_t>(*blocks++ * steps[k]);
      energy += value * value >> 16;
      values[kZigzag[k]] = value;
    }
    if (energy > kMostEnergy) return false;
    for (size_t x = 0; x < 8; ++x) Pass(&values[x], 8, kColumnBias, kColumnShift);
    for (size_t y = 0; y < 8; ++y) Pass(&values[8 * y], 1, kRowBias, kRowShift);
    for (size_t i = 0; i < kBlockValues; ++i) {
      out[i / 8 * stride + 8 * block + i % 8] = static_cast<uint8_t>(std::clamp(values[i], 0, 255));
    }
  }
  return true;
}

#else

using namespace vectors::HWY_NAMESPACE;

// Each 32-bit lane works on a block of its own. So nothing is transposed between the passes, and
// undoing the zigzag is only a choice of which vector to load.
constexpr size_t kBlocksAtOnce = kVectorBytes / 4;
constexpr size_t kPairLanes = kVectorBytes / 2;

// Holds 32 pairs for each block.
class Pairs {
 public:
  HWY_INLINE I16s Get(size_t pair) const { return hn::Load(kI16, &lanes_[pair * kPairLanes]); }
  HWY_INLINE void Set(size_t pair, I16s values) {
    hn::Store(values, kI16, &lanes_[pair * kPairLanes]);
  }

 private:
  HWY_ALIGN std::array<int16_t, kBlockValues / 2 * kPairLanes> lanes_;
};

// Loads eight coefficients of one block into each half of a vector. The blocks are dealt to the
// lanes in the order 0 1 4 5 2 3 6 7, which the final interleaving undoes.
HWY_INLINE I32s LoadLane(const int16_t* first, size_t lane) {
  const size_t block = kBlocks == 2 ? lane + (lane & 2) : lane;
  return hn::BitCast(kI32, LoadBlocks(first + block * kBlockValues, 2 * sizeof(Steps)));
}

// Transposes and dequantises the blocks, so that pair i holds the coefficients 2i and 2i + 1 of
// each. Returns the blocks' energies.
HWY_INLINE I16s Dequantise(const int16_t* blocks, const Steps& steps, Pairs& out) {
  const hn::Repartition<int64_t, decltype(kI32)> wide;
  I16s energy = hn::Zero(kI16);
  const auto put = [&](size_t pair, auto coefficients) HWY_ATTR {
    const I16s values = hn::Mul(hn::BitCast(kI16, coefficients), RepeatPair(&steps[2 * pair]));
    energy = hn::SaturatedAdd(energy, hn::MulHigh(values, values));
    out.Set(pair, values);
  };
#pragma GCC unroll 8
  for (size_t pair = 0; pair < kBlockValues / 2; pair += 4) {
    const int16_t* first = blocks + 2 * pair;
    const I32s a = LoadLane(first, 0);
    const I32s b = LoadLane(first, 1);
    const I32s c = LoadLane(first, 2);
    const I32s d = LoadLane(first, 3);
    const auto ab_low = hn::BitCast(wide, hn::InterleaveLower(kI32, a, b));
    const auto ab_high = hn::BitCast(wide, hn::InterleaveUpper(kI32, a, b));
    const auto cd_low = hn::BitCast(wide, hn::InterleaveLower(kI32, c, d));
    const auto cd_high = hn::BitCast(wide, hn::InterleaveUpper(kI32, c, d));
    put(pair, hn::InterleaveLower(wide, ab_low, cd_low));
    put(pair + 1, hn::InterleaveUpper(wide, ab_low, cd_low));
    put(pair + 2, hn::InterleaveLower(wide, ab_high, cd_high));
    put(pair + 3, hn::InterleaveUpper(wide, ab_high, cd_high));
  }
  return hn::SaturatedAdd(energy, Pair<16, 0>(energy, energy));
}

// The inputs of a pass are paired like this.
constexpr std::array<std::array<int, 2>, 4> kPartners{{{0, 4}, {2, 6}, {1, 3}, {5, 7}}};

// Returns the part of an output that comes from one pair of inputs.
HWY_INLINE I32s Weigh(I16s inputs, int pair, int output) {
  const int low = kMatrix[output][kPartners[pair][0]];
  const int high = kMatrix[output][kPartners[pair][1]];
  return WeighPairs(inputs, hn::BitCast(kI16, hn::Set(kI32, high * 65536 + (low & 65535))));
}

// Runs one pass over four pairs of inputs, and calls `take(i, sum i, sum 7 - i)` for i up to 3.
template <typename Take>
HWY_INLINE void Pass(int bias, I16s a, I16s b, I16s c, I16s d, const Take& take) {
#pragma GCC unroll 2
  for (int i = 0; i < 2; ++i) {
    const I32s level = hn::Add(Weigh(a, 0, i), hn::Set(kI32, bias));
    const I32s wave = Weigh(b, 1, i);
    const auto finish = [&](int output, I32s even) HWY_ATTR {
      const I32s odd = hn::Add(Weigh(c, 2, output), Weigh(d, 3, output));
      take(output, hn::Add(even, odd), hn::Sub(even, odd));
    };
    finish(i, hn::Add(level, wave));
    finish(3 - i, hn::Sub(level, wave));
  }
}

constexpr size_t PlaceInFile(int row, int column) {
  return std::ranges::find(kZigzag, 8 * row + column) - kZigzag.begin();
}

// Returns one pair of a column's inputs.
template <int kColumn, int kPair>
HWY_INLINE I16s ColumnPair(const Pairs& in) {
  constexpr size_t kLow = PlaceInFile(kPartners[kPair][0], kColumn);
  constexpr size_t kHigh = PlaceInFile(kPartners[kPair][1], kColumn);
  return Pair<kLow % 2 * 16, kHigh % 2 * 16>(in.Get(kLow / 2), in.Get(kHigh / 2));
}

template <int kColumn, typename Take>
HWY_INLINE void ColumnPass(const Pairs& in, const Take& take) {
  Pass(kColumnBias, ColumnPair<kColumn, 0>(in), ColumnPair<kColumn, 1>(in),
       ColumnPair<kColumn, 2>(in), ColumnPair<kColumn, 3>(in), take);
}

// Transforms two columns, whose results make pair `kPair` of each row.
template <int kPair>
HWY_INLINE void TransformColumns(const Pairs& in, Pairs& rows) {
  Pairs first;
  ColumnPass<kPartners[kPair][0]>(in, [&](int y, I32s upper, I32s lower) HWY_ATTR {
    first.Set(y, hn::BitCast(kI16, upper));
    first.Set(7 - y, hn::BitCast(kI16, lower));
  });
  ColumnPass<kPartners[kPair][1]>(in, [&](int y, I32s upper, I32s lower) HWY_ATTR {
    rows.Set(4 * y + kPair, Pair<kColumnShift>(first.Get(y), hn::BitCast(kI16, upper)));
    rows.Set(4 * (7 - y) + kPair, Pair<kColumnShift>(first.Get(7 - y), hn::BitCast(kI16, lower)));
  });
}

HWY_INLINE void TransformAndStoreRow(const Pairs& rows, size_t y, uint8_t* out) {
  Pairs sums;
  Pass(kRowBias, rows.Get(4 * y), rows.Get(4 * y + 1), rows.Get(4 * y + 2), rows.Get(4 * y + 3),
       [&](int x, I32s left, I32s right) HWY_ATTR {
         sums.Set(x, hn::BitCast(kI16, left));
         sums.Set(7 - x, hn::BitCast(kI16, right));
       });
  const auto levels = [&](size_t x) HWY_ATTR {
    return hn::ShiftRight<kRowShift - 16>(Pair<16>(sums.Get(x), sums.Get(x + 2)));
  };
  const I32s left = hn::BitCast(kI32, ZipLevels(levels(0), levels(1)));
  const I32s right = hn::BitCast(kI32, ZipLevels(levels(4), levels(5)));
  hn::StoreU(hn::BitCast(kU8, hn::InterleaveLower(kI32, left, right)), kU8, out);
  hn::StoreU(hn::BitCast(kU8, hn::InterleaveUpper(kI32, left, right)), kU8, out + kVectorBytes);
}

HWY_FLATTEN bool TransformRow(const int16_t* blocks, size_t count, const Steps& steps, uint8_t* out,
                              size_t stride) {
  I16s energy = hn::Zero(kI16);
  for (size_t block = 0; block < count; block += kBlocksAtOnce) {
    Pairs coefficients;
    Pairs rows;
    energy = hn::Max(energy, Dequantise(blocks + block * kBlockValues, steps, coefficients));
    TransformColumns<0>(coefficients, rows);
    TransformColumns<1>(coefficients, rows);
    TransformColumns<2>(coefficients, rows);
    TransformColumns<3>(coefficients, rows);
    for (size_t y = 0; y < 8; ++y) TransformAndStoreRow(rows, y, out + y * stride + 8 * block);
  }
  return hn::AllFalse(kI16, hn::Gt(energy, hn::Set(kI16, kMostEnergy)));
}

#endif

}  // namespace
}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed::jpeg {

HWY_EXPORT(TransformRow);

bool InverseDct(const int16_t* blocks, size_t count, const Steps& steps, uint8_t* out,
                size_t stride) {
  return HWY_DYNAMIC_DISPATCH(TransformRow)(blocks, count, steps, out, stride);
}

}  // namespace seedfeed::jpeg
#endif
