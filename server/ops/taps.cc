#include "server/ops/taps.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// Without SSE4.1, std::floor is a slow call.
int Floor(double x) {
  const auto whole = static_cast<int>(x);
  return whole > x ? whole - 1 : whole;
}

// The real-valued filter of one axis (docs/stream.md, "Resizing").
class Axis {
 public:
  Axis(int in, int out, Filter filter)
      : in_(in),
        filter_(filter),
        scale_(static_cast<double>(in) / out),
        stretch_(filter.antialias ? std::max(scale_, 1.0) : 1.0),
        support_((filter.kernel == Filter::kBicubic ? 2 : 1) * stretch_) {
    if (in == out) filter_.kernel = Filter::kNearest;
  }

  // Returns the range of inputs, [first, second), that output i uses.
  std::pair<int, int> Reach(int i) const {
    if (filter_.kernel == Filter::kNearest) {
      const int nearest = std::min(static_cast<int>(Center(i)), in_ - 1);
      return {nearest, nearest + 1};
    }
    return {std::max(Low(i), 0), std::min(High(i), in_)};
  }

  double Weight(int i, int input) const {
    if (filter_.kernel == Filter::kNearest) return 1;
    double weight = Kernel(i, input);
    if (!filter_.antialias) {  // As in torch, the edge pixels repeat outwards.
      for (int x = Low(i); input == 0 && x < 0; ++x) weight += Kernel(i, x);
      for (int x = in_; input == in_ - 1 && x < High(i); ++x) weight += Kernel(i, x);
    }
    return weight;
  }

 private:
  double Center(int i) const { return (i + 0.5) * scale_; }
  int Low(int i) const { return Floor(Center(i) - support_ + 0.5); }
  int High(int i) const { return Floor(Center(i) + support_ + 0.5); }

  double Kernel(int i, int input) const {
    const double x = std::abs((input + 0.5 - Center(i)) / stretch_);
    if (filter_.kernel == Filter::kBilinear) return std::max(1 - x, 0.0);
    const double a = filter_.antialias ? -0.5 : -0.75;
    if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
  }

  int in_;
  Filter filter_;
  double scale_;
  double stretch_;
  double support_;
};

// Allocates `start` and `weights` for the outputs and the count already set in `taps`. Every weight
// starts as zero.
void Allocate(Taps& taps, Arena& arena) {
  taps.count += taps.count % 2;
  const size_t padded = (static_cast<size_t>(taps.outputs) + 3) / 4 * 4;
  taps.start = arena.Make<int32_t>(padded);
  taps.weights = arena.Make<int16_t>(padded * taps.count);
  std::ranges::fill(taps.start, 0);
  std::ranges::fill(taps.weights, 0);
}

// Sets the start of output `place`, and returns where the weight of input `low` goes.
int16_t* Place(Taps& taps, size_t place, int low) {
  // The start moves left if the zero weights at the end would reach past the last input.
  const int start = std::max(std::min(low, taps.inputs - taps.count), 0);
  taps.start[place] = start;
  return &taps.weights[place * taps.count + (low - start)];
}

// Sets the weights of output `place`, which start at input `low`. `sums` holds their running sums.
void Weigh(Taps& taps, size_t place, int low, std::span<const double> sums) {
  int16_t* weights = Place(taps, place, low);
  // Rounding the running sum keeps the total exact, so a flat image stays flat at any scale.
  int before = 0;
  for (const double sum : sums) {
    const int upto = Floor(sum / sums.back() * (1 << kWeightBits) + 0.5);
    *weights++ = static_cast<int16_t>(upto - before);
    before = upto;
  }
}

// Drops the taps that have a weight of zero at either end of every output's.
void Trim(Taps& taps, Arena& arena) {
  const Taps wide = taps;
  const auto used = [&wide](size_t place) {
    std::span<const int16_t> weights = wide.weights.subspan(place * wide.count, wide.count);
    int low = wide.start[place];
    for (; weights.front() == 0; ++low) weights = weights.subspan(1);
    while (weights.back() == 0) weights = weights.first(weights.size() - 1);
    return std::pair(low, weights);
  };
  taps.count = 0;
  for (int i = 0; i < taps.outputs; ++i) {
    taps.count = std::max(taps.count, static_cast<int>(used(i).second.size()));
  }
  Allocate(taps, arena);
  for (int i = 0; i < taps.outputs; ++i) {
    const auto [low, weights] = used(i);
    std::ranges::copy(weights, Place(taps, i, low));
  }
}

}  // namespace

Filter Filter::Parse(std::string_view interpolation, bool antialias) {
  if (interpolation == "bilinear") return {kBilinear, antialias};
  if (interpolation == "bicubic") return {kBicubic, antialias};
  if (interpolation == "nearest") return {kNearest, antialias};
  if (interpolation == "nearest-exact") return {kNearest, antialias, /*centred=*/true};
  Fail("interpolation must be 'nearest', 'bilinear' or 'bicubic', not '{}'", interpolation);
}

Taps Taps::Make(int in, int out, int first, int outputs, bool flip, Filter filter, Arena& arena) {
  const Axis axis(in, out, filter);
  Taps taps;
  taps.identity = in == out && !flip;
  taps.outputs = outputs;
  taps.first_input = axis.Reach(first).first;
  taps.inputs = axis.Reach(first + outputs - 1).second - taps.first_input;
  const auto reaches = arena.Make<std::pair<int, int>>(outputs);
  for (int i = 0; i < outputs; ++i) {
    reaches[i] = axis.Reach(first + i);
    taps.count = std::max(taps.count, reaches[i].second - reaches[i].first);
  }
  Allocate(taps, arena);
  const std::span<double> sums = arena.Make<double>(taps.count);
  for (int i = 0; i < outputs; ++i) {
    const auto [low, high] = reaches[i];
    double total = 0;
    for (int x = low; x < high; ++x) sums[x - low] = total += axis.Weight(first + i, x);
    Weigh(taps, flip ? outputs - 1 - i : i, low - taps.first_input, sums.first(high - low));
  }
  return taps;
}

Taps Taps::Convolution(int length, std::span<const double> kernel, Arena& arena) {
  Taps taps;
  taps.inputs = taps.outputs = length;
  // Reflection folds a longer kernel onto the inputs, and further taps would be read out of bounds.
  taps.count = std::min(static_cast<int>(kernel.size()), length);
  const int radius = static_cast<int>(kernel.size()) / 2;
  Allocate(taps, arena);
  const std::span<double> room = arena.Make<double>(kernel.size());
  for (int i = 0; i < length; ++i) {
    const int low = std::max(i - radius, 0);
    if (i > radius && i + radius < length) {  // Away from the ends, the weights repeat.
      std::copy_n(Place(taps, radius, 0), kernel.size(), Place(taps, i, low));
      continue;
    }
    const std::span<double> sums = room.first(std::min(i + radius + 1, length) - low);
    std::ranges::fill(sums, 0);
    for (int k = -radius; k <= radius; ++k) {
      const int input = length - 1 - std::abs(length - 1 - std::abs(i + k));
      sums[input - low] += kernel[k + radius];
    }
    std::partial_sum(sums.begin(), sums.end(), sums.begin());
    Weigh(taps, i, low, sums);
  }
  Trim(taps, arena);
  return taps;
}

}  // namespace seedfeed
