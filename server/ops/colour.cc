// ColorJitter and RandomGrayscale.
#include <algorithm>

#include "common/base/fail.h"
#include "server/ops/adjust.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Reads one of ColorJitter's ranges. One number is the spread on either side of `centre`, and no
// number means no change.
Range ParseJitter(const char* name, google::protobuf::RepeatedField<double> given, double centre,
                  Range allowed) {
  if (given.size() == 1) {
    given.Add(centre + given[0]);
    given[0] = centre == 0 ? -given[0] : std::max(centre - given[0], 0.0);
  }
  if (given.empty()) return {centre, centre};
  return ParseRange(std::span(given.data(), given.size()), name, allowed);
}

class ColorJitter : public Op {
 public:
  explicit ColorJitter(const proto::ColorJitter& spec)
      : ranges_{ParseJitter(kNames[0], spec.brightness(), 1, {0, 1e6}),
                ParseJitter(kNames[1], spec.contrast(), 1, {0, 1e6}),
                ParseJitter(kNames[2], spec.saturation(), 1, {0, 1e6}),
                ParseJitter(kNames[kHue], spec.hue(), 0, {-0.5, 0.5})} {}

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    std::array order{0, 1, 2, 3};
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[draws.Below(i)]);
    std::array<double, 4> amounts{};
    for (size_t i = 0; i < 4; ++i) amounts[i] = draws.Uniform(ranges_[i].low, ranges_[i].high);
    for (const int i : order) {
      if (amounts[i] == (i == kHue ? 0 : 1)) continue;
      canvas.trace().Note("{}={:.6g}", kNames[i], amounts[i]);
      i == kHue ? TurnHue(canvas.Pixels(), amounts[i])
                : kAdjustments[i](canvas.Pixels(), amounts[i], canvas.arena());
    }
  }

 private:
  static constexpr int kHue = 3;
  static constexpr std::array kNames{"brightness", "contrast", "saturation", "hue"};
  static constexpr std::array kAdjustments{AdjustBrightness, AdjustContrast, AdjustSaturation};

  std::array<Range, 4> ranges_;
};

class RandomGrayscale : public Op {
 public:
  explicit RandomGrayscale(const proto::RandomGrayscale& spec) : p_(ParseProbability(spec.p())) {}

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    canvas.trace().Note("grayscale");
    MakeGrey(canvas.Pixels());
  }

 private:
  double p_;
};

SEEDFEED_REGISTER_OP(color_jitter, ColorJitter);
SEEDFEED_REGISTER_OP(random_grayscale, RandomGrayscale);

}  // namespace
}  // namespace seedfeed
