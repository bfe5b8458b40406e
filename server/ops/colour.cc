// The ops that change colours by drawn factors: ColorJitter and RandomPhotometricDistort.
#include <algorithm>

#include "common/base/fail.h"
#include "server/ops/adjust.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

enum Property { kBrightness, kContrast, kSaturation, kHue };
constexpr std::array kPropertyNames{"brightness", "contrast", "saturation", "hue"};

// Returns the amount that changes nothing.
double Neutral(size_t property) { return property == kHue ? 0 : 1; }

Range AllowedFor(size_t property) { return property == kHue ? Range{-0.5, 0.5} : Range{0, 1e6}; }

void AdjustProperty(Canvas& canvas, size_t property, double amount) {
  constexpr std::array kAdjustments{AdjustBrightness, AdjustContrast, AdjustSaturation};
  if (amount == Neutral(property)) return;
  canvas.trace().Note("{}={:.6g}", kPropertyNames[property], amount);
  property == kHue ? TurnHue(canvas.Pixels(), amount)
                   : kAdjustments[property](canvas.Pixels(), amount, canvas.arena());
}

// Reads one of ColorJitter's ranges. One number is the spread on either side of no change.
Range ParseJitter(Property property, google::protobuf::RepeatedField<double> given) {
  const double centre = Neutral(property);
  if (given.size() == 1) {
    given.Add(centre + given[0]);
    given[0] = centre == 0 ? -given[0] : std::max(centre - given[0], 0.0);
  }
  if (given.empty()) return {centre, centre};
  return ParseRange(std::span(given.data(), given.size()), kPropertyNames[property],
                    AllowedFor(property));
}

class ColorJitter : public Op {
 public:
  explicit ColorJitter(const proto::ColorJitter& spec)
      : ranges_{ParseJitter(kBrightness, spec.brightness()),
                ParseJitter(kContrast, spec.contrast()),
                ParseJitter(kSaturation, spec.saturation()), ParseJitter(kHue, spec.hue())} {}

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const std::span<size_t> order = DrawOrder(4, draws, canvas.arena());
    std::array<double, 4> amounts{};
    for (size_t i = 0; i < 4; ++i) amounts[i] = ranges_[i].Draw(draws);
    for (const size_t i : order) AdjustProperty(canvas, i, amounts[i]);
  }

 private:
  std::array<Range, 4> ranges_;
};

class RandomPhotometricDistort : public Op {
 public:
  explicit RandomPhotometricDistort(const proto::RandomPhotometricDistort& spec)
      : p_(ParseProbability(spec.p())) {
    for (size_t i = 0; i < 4; ++i) ranges_[i] = ParseRange(spec, kPropertyNames[i], AllowedFor(i));
  }

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    std::array<double, 4> amounts{};
    for (size_t i = 0; i < 4; ++i) {
      amounts[i] = draws.Unit() < p_ ? ranges_[i].Draw(draws) : Neutral(i);
    }
    const auto order = draws.Unit() < 0.5 ? std::array{kBrightness, kContrast, kSaturation, kHue}
                                          : std::array{kBrightness, kSaturation, kHue, kContrast};
    for (const Property i : order) AdjustProperty(canvas, i, amounts[i]);
    if (draws.Unit() >= p_) return;
    const std::span<size_t> from = DrawOrder(3, draws, canvas.arena());
    canvas.trace().Note("channels={},{},{}", from[0], from[1], from[2]);
    if (canvas.Pixels().channels == 3) PermuteChannels(canvas.Pixels(), from);
  }

 private:
  double p_;
  std::array<Range, 4> ranges_{};
};

SEEDFEED_REGISTER_OP(color_jitter, ColorJitter);
SEEDFEED_REGISTER_OP(random_photometric_distort, RandomPhotometricDistort);

}  // namespace
}  // namespace seedfeed
