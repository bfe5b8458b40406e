#include "server/ops/adjust.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "server/ops/colour_kernels.h"

namespace seedfeed {
namespace {

using Table = std::array<uint8_t, 256>;
using Counts = std::array<uint64_t, 256>;

void InterpolateFromLevel(const Image& image, int level, double factor, Arena& arena) {
  const std::span<uint8_t> base = arena.Make<uint8_t>(image.row_bytes());
  std::ranges::fill(base, level);
  for (int y = 0; y < image.height; ++y) {
    InterpolateRow(image.Row(y), base.data(), base.size(), static_cast<float>(factor));
  }
}

// Calls `visit(channel, level)` for every level in the image. This is a hot loop, so `visit` must
// be cheap.
template <typename Visit>
void EachLevel(const Image& image, const Visit& visit) {
  const bool rgb = image.channels == 3;
  for (int y = 0; y < image.height; ++y) {
    for (uint8_t *at = image.Row(y), *end = at + image.row_bytes(); at != end;) {
      visit(0, *at++);
      if (!rgb) continue;
      visit(1, *at++);
      visit(2, *at++);
    }
  }
}

// Maps each channel through a lookup table. The table starts as the identity, and `fit(histogram,
// lowest, highest, table)` changes it. A channel that has only one level is left unchanged.
template <typename Fit>
void MapByHistogram(const Image& image, const Fit& fit) {
  std::array<Counts, 3> counts{};
  EachLevel(image, [&](int channel, uint8_t level) { ++counts[channel][level]; });
  std::array<Table, 3> tables;
  for (int c = 0; c < image.channels; ++c) {
    std::iota(tables[c].begin(), tables[c].end(), 0);
    int low = 0;
    int high = 255;
    while (counts[c][low] == 0) ++low;
    while (counts[c][high] == 0) --high;
    if (low < high) fit(counts[c], low, high, tables[c]);
  }
  EachLevel(image, [&](int channel, uint8_t& level) { level = tables[channel][level]; });
}

// The loop works in runs of a fixed length, which the compiler turns into vector code.
template <typename Map>
void MapLevels(const Image& image, Map map) {
  constexpr size_t kRun = 32;
  const size_t bytes = image.row_bytes();
  for (int y = 0; y < image.height; ++y) {
    uint8_t* at = image.Row(y);
    for (size_t runs = bytes / kRun; runs > 0; --runs, at += kRun) {
      for (size_t i = 0; i < kRun; ++i) at[i] = map(at[i]);
    }
    std::transform(at, at + bytes % kRun, at, map);
  }
}

}  // namespace

void AdjustBrightness(const Image& image, double factor, Arena& arena) {
  InterpolateFromLevel(image, 0, factor, arena);
}

void AdjustContrast(const Image& image, double factor, Arena& arena) {
  uint8_t* grey = arena.Make<uint8_t>(image.row_bytes()).data();
  uint64_t sum = 0;
  for (int y = 0; y < image.height; ++y) {
    if (image.channels == 3) GreyRow(image.Row(y), image.width, grey);
    const uint8_t* row = image.channels == 3 ? grey : image.Row(y);
    for (size_t i = 0; i < image.row_bytes(); i += image.channels) sum += row[i];
  }
  const uint64_t pixels = uint64_t{1} * image.height * image.width;
  InterpolateFromLevel(image, static_cast<int>((2 * sum + pixels) / (2 * pixels)), factor, arena);
}

void AdjustSaturation(const Image& image, double factor, Arena& arena) {
  uint8_t* grey = arena.Make<uint8_t>(image.row_bytes()).data();
  for (int y = 0; image.channels == 3 && y < image.height; ++y) {
    GreyRow(image.Row(y), image.width, grey);
    InterpolateRow(image.Row(y), grey, image.row_bytes(), static_cast<float>(factor));
  }
}

void AdjustSharpness(const Image& image, double factor, Arena& arena) {
  if (image.height < 3 || image.width < 3) return;
  const Image inner = image.Crop({1, 1, image.height - 2, image.width - 2});
  const Image smooth = Image::Make(inner.size(), inner.channels, arena);
  for (int y = 0; y < inner.height; ++y) {
    SmoothRow(inner.Row(y), inner.stride, inner.channels, inner.row_bytes(), smooth.Row(y));
  }
  for (int y = 0; y < inner.height; ++y) {
    InterpolateRow(inner.Row(y), smooth.Row(y), inner.row_bytes(), static_cast<float>(factor));
  }
}

void TurnHue(const Image& image, double turn) {
  for (int y = 0; image.channels == 3 && y < image.height; ++y) {
    TurnHueRow(image.Row(y), image.width, static_cast<float>(turn));
  }
}

void MakeGrey(const Image& image) {
  for (int y = 0; image.channels == 3 && y < image.height; ++y) {
    GreyRow(image.Row(y), image.width, image.Row(y));
  }
}

void Posterize(const Image& image, int bits) {
  const auto mask = static_cast<uint8_t>(0xFF00 >> bits);
  MapLevels(image, [mask](uint8_t level) -> uint8_t { return level & mask; });
}

void Solarize(const Image& image, double threshold) {
  if (threshold > 255) return;
  const auto first = static_cast<uint8_t>(std::ceil(std::max(threshold, 0.0)));
  MapLevels(image, [first](uint8_t level) -> uint8_t { return level < first ? level : ~level; });
}

void BrightenShadows(const Image& image, int amount) {
  const auto added = static_cast<uint8_t>(amount);
  MapLevels(image,
            [added](uint8_t level) -> uint8_t { return level < 128 ? level + added : level; });
}

void PermuteChannels(const Image& image, std::span<const size_t> from) {
  const size_t red = from[0];
  const size_t green = from[1];
  const size_t blue = from[2];
  for (int y = 0; y < image.height; ++y) {
    for (uint8_t *at = image.Row(y), *end = at + image.row_bytes(); at != end; at += 3) {
      std::tie(at[0], at[1], at[2]) = std::tuple(at[red], at[green], at[blue]);
    }
  }
}

void AutoContrast(const Image& image) {
  MapByHistogram(image, [](const Counts& /*counts*/, int low, int high, Table& table) {
    for (int level = low; level <= high; ++level) table[level] = (level - low) * 255 / (high - low);
  });
}

void Equalize(const Image& image) {
  MapByHistogram(image, [](const Counts& counts, int /*low*/, int high, Table& table) {
    const uint64_t per_level = std::accumulate(counts.begin(), &counts[high], uint64_t{0}) / 255;
    uint64_t below = per_level / 2;
    for (size_t level = 0; per_level > 0 && level < table.size(); below += counts[level++]) {
      table[level] = std::min<uint64_t>(below / per_level, 255);
    }
  });
}

}  // namespace seedfeed
