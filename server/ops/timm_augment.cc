// timm's AugmentOp. Its RandAugment and AutoAugment are choices among these.
#include <algorithm>
#include <cmath>

#include "common/base/fail.h"
#include "common/stream/distributions.h"
#include "server/ops/changes.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// What a change's amount is computed from.
struct TimmLevel {
  double share;  // The magnitude over 10.
  double sign;
  Size size;
  const proto::TimmAugment& spec;
};

struct TimmChange {
  std::string_view name;
  Change change;
  double (*amount)(const TimmLevel&);
};

double NoAmount(const TimmLevel& /*it*/) { return 0; }
double Slope(const TimmLevel& it) { return it.sign * (it.share * 0.3); }
double Factor(const TimmLevel& it) { return it.share * 1.8 + 0.1; }
double RisingFactor(const TimmLevel& it) { return std::max(1 + it.sign * (it.share * 0.9), 0.1); }
double Bits(const TimmLevel& it) { return std::floor(it.share * 4); }
double Threshold(const TimmLevel& it) { return std::min(std::floor(it.share * 256), 256.0); }
// timm moves the window where torchvision moves the image, so a translation has the other sign.
double Pixels(const TimmLevel& it) { return -it.sign * (it.share * it.spec.translate_const()); }
double ShareOfSide(const TimmLevel& it) { return -it.sign * (it.share * it.spec.translate_pct()); }

const TimmChange& TimmChangeNamed(std::string_view name) {
  using enum Change;
  using It = const TimmLevel&;
  static constexpr auto kChanges = std::to_array<TimmChange>({
      {"AutoContrast", kAutoContrast, NoAmount},
      {"Equalize", kEqualize, NoAmount},
      {"Invert", kInvert, NoAmount},
      {"Rotate", kRotate, [](It it) { return it.sign * (it.share * 30); }},
      {"Posterize", kPosterize, [](It it) { return std::min(Bits(it), 8.0); }},
      {"PosterizeIncreasing", kPosterize, [](It it) { return std::max(4 - Bits(it), 0.0); }},
      {"PosterizeOriginal", kPosterize, [](It it) { return std::min(4 + Bits(it), 8.0); }},
      {"Solarize", kSolarize, Threshold},
      {"SolarizeIncreasing", kSolarize, [](It it) { return 256 - Threshold(it); }},
      {"SolarizeAdd", kSolarizeAdd,
       [](It it) { return std::min(std::floor(it.share * 110), 128.0); }},
      {"Color", kColor, Factor},
      {"ColorIncreasing", kColor, RisingFactor},
      {"Contrast", kContrast, Factor},
      {"ContrastIncreasing", kContrast, RisingFactor},
      {"Brightness", kBrightness, Factor},
      {"BrightnessIncreasing", kBrightness, RisingFactor},
      {"Sharpness", kSharpness, Factor},
      {"SharpnessIncreasing", kSharpness, RisingFactor},
      {"Desaturate", kColor, [](It it) { return 1 - std::min(0.5 + 0.5 * it.share, 1.0); }},
      {"ShearX", kShearX, Slope},
      {"ShearY", kShearY, Slope},
      {"TranslateX", kTranslateX, Pixels},
      {"TranslateY", kTranslateY, Pixels},
      {"TranslateXRel", kTranslateX, [](It it) { return ShareOfSide(it) * it.size.width; }},
      {"TranslateYRel", kTranslateY, [](It it) { return ShareOfSide(it) * it.size.height; }},
  });
  const auto* found = std::ranges::find(kChanges, name, &TimmChange::name);
  if (found == kChanges.end()) Fail("timm's change '{}' is not among Seedfeed's", name);
  return *found;
}

class TimmAugment : public Op {
 public:
  explicit TimmAugment(const proto::TimmAugment& spec)
      : spec_(spec), change_(TimmChangeNamed(spec.name())), fill_(spec) {
    ParseProbability(spec.p());
    ParseNumber(spec.magnitude(), "magnitude", {0, 1e6});
    ParseNumber(spec.magnitude_std(), "magnitude_std", {0, 1e6});
    // This keeps a rotation within the range of Cos and Sin.
    ParseNumber(spec.magnitude_max(), "magnitude_max", {0, 50});
    ParseNumber(spec.translate_const(), "translate_const", {0, kMaxSide});
    ParseNumber(spec.translate_pct(), "translate_pct", {0, 1e3});
    for (const std::string& name : spec.interpolation()) {
      kernels_.push_back(Filter::Parse(name, false).kernel);
    }
    if (kernels_.empty()) Fail("it needs an interpolation");
  }

  void Describe(Output& output) override {
    RequireGreyOrRgb(output);
    fill_.Check(output);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= spec_.p()) return;
    const double sign = draws.Unit() < 0.5 ? -1 : 1;
    const Filter::Kernel kernel = kernels_[draws.Below(kernels_.size())];
    const double magnitude =
        spec_.uniform() ? draws.Uniform(0, spec_.magnitude())
                        : spec_.magnitude() + spec_.magnitude_std() * NormalPair(draws).first;
    const double share = std::clamp(magnitude, 0.0, spec_.magnitude_max()) / 10;
    const double amount = change_.amount({share, sign, canvas.size(), spec_});
    canvas.trace().Note("{}({:.6g})", change_.name, amount);
    MakeChange(change_.change, amount, canvas, kernel, fill_.border());
  }

 private:
  proto::TimmAugment spec_;
  const TimmChange& change_;
  Fill fill_;
  std::vector<Filter::Kernel> kernels_;
};

SEEDFEED_REGISTER_OP(timm_augment, TimmAugment);

}  // namespace
}  // namespace seedfeed
