// RandAugment and TrivialAugmentWide. They choose from the same fourteen changes, at different
// strengths.
#include <numbers>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/adjust.h"
#include "server/ops/registry.h"
#include "server/ops/warp.h"

namespace seedfeed {
namespace {

class AutoAugment : public Op {
 public:
  // The size of each change at the highest magnitude.
  struct Strength {
    double shear;
    double pixels;         // A translation is this many pixels,
    double share_of_side;  // plus this share of the image's side.
    double degrees;
    double factor;
    int bits_lost;
  };

  // If `magnitude` is unset, each change draws a magnitude of its own.
  template <typename Spec>
  AutoAugment(const Spec& spec, Strength strength, int changes, std::optional<int> magnitude)
      : strength_(strength),
        changes_(changes),
        magnitude_(magnitude.value_or(-1)),
        bins_(spec.num_magnitude_bins()),
        kernel_(Filter::Parse(spec.interpolation(), false).kernel),
        fill_(spec) {
    if (changes < 0 || changes > 100) Fail("num_ops must be from 0 to 100, not {}", changes);
    if (bins_ < 2) Fail("num_magnitude_bins must be at least 2, not {}", bins_);
    if (magnitude && (magnitude_ < 0 || magnitude_ >= bins_)) {
      Fail("magnitude must be from 0 to {}, not {}", bins_ - 1, magnitude_);
    }
  }

  void Describe(Output& output) override {
    RequireGreyOrRgb(output);
    fill_.Check(output);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    for (int i = 0; i < changes_; ++i) {
      const auto change = static_cast<Change>(draws.Below(kNames.size()));
      const int drawn = draws.UpTo(bins_ - 1);
      const int bin = magnitude_ < 0 ? drawn : magnitude_;
      const bool negative = draws.Unit() < 0.5;
      const double amount = Amount(change, 1.0 * bin / (bins_ - 1), canvas.size());
      Make(change, negative && change < kPosterize && amount != 0 ? -amount : amount, canvas);
    }
  }

 private:
  // clang-format off
  enum Change { kIdentity, kShearX, kShearY, kTranslateX, kTranslateY, kRotate, kBrightness,
                kColor, kContrast, kSharpness, kPosterize, kSolarize, kAutoContrast, kEqualize };
  static constexpr std::array kNames{
      "Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness",
      "Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"};
  // clang-format on

  double Amount(Change change, double level, Size size) const {
    if (change == kShearX || change == kShearY) return strength_.shear * level;
    if (change == kTranslateX || change == kTranslateY) {
      const int side = change == kTranslateX ? size.width : size.height;
      return std::floor((strength_.pixels + strength_.share_of_side * side) * level);
    }
    if (change == kRotate) return strength_.degrees * level;
    if (change >= kBrightness && change <= kSharpness) return strength_.factor * level;
    if (change == kPosterize) return Round(8 - strength_.bits_lost * level);
    return change == kSolarize ? 1 - level : 0;
  }

  void Make(Change change, double amount, Canvas& canvas) const {
    canvas.trace().Note("{}({:.6g})", kNames[change], amount);
    const Image image = canvas.Pixels();
    Arena& arena = canvas.arena();
    const auto warp = [&](const Affine& map, Filter::Kernel kernel) {
      canvas.Replace(Warp(image, map, kernel, fill_.data(), arena));
    };
    switch (change) {
      case kIdentity:
        return;
      case kShearX:
        return warp({1, amount, 0, 0, 1, 0}, kernel_);
      case kShearY:
        return warp({1, 0, 0, amount, 1, 0}, kernel_);
      case kTranslateX:
        return warp({1, 0, -amount, 0, 1, 0}, Filter::kNearest);
      case kTranslateY:
        return warp({1, 0, 0, 0, 1, -amount}, Filter::kNearest);
      case kRotate: {
        const double c = Cos(amount * (std::numbers::pi / 180));
        const double s = Sin(amount * (std::numbers::pi / 180));
        const double x = image.width / 2.0;
        const double y = image.height / 2.0;
        return warp({c, -s, x - c * x + s * y, s, c, y - s * x - c * y}, kernel_);
      }
      case kBrightness:
        return AdjustBrightness(image, 1 + amount, arena);
      case kColor:
        return AdjustSaturation(image, 1 + amount, arena);
      case kContrast:
        return AdjustContrast(image, 1 + amount, arena);
      case kSharpness:
        return AdjustSharpness(image, 1 + amount, arena);
      case kPosterize:
        return Posterize(image, static_cast<int>(amount));
      case kSolarize:
        // Rounding may have pushed a whole-number threshold slightly up.
        return Solarize(image, 255 * amount - 1e-9);
      case kAutoContrast:
        return AutoContrast(image);
      case kEqualize:
        return Equalize(image);
    }
  }

  Strength strength_;
  int changes_;
  int magnitude_;  // Negative if each change draws its own.
  int bins_;
  Filter::Kernel kernel_;
  Fill fill_;
};

class RandAugment : public AutoAugment {
 public:
  explicit RandAugment(const proto::RandAugment& spec)
      : AutoAugment(spec, {0.3, 0, 150.0 / 331, 30, 0.9, 4}, spec.num_ops(), spec.magnitude()) {}
};

class TrivialAugmentWide : public AutoAugment {
 public:
  explicit TrivialAugmentWide(const proto::TrivialAugmentWide& spec)
      : AutoAugment(spec, {0.99, 32, 0, 135, 0.99, 6}, 1, std::nullopt) {}
};

SEEDFEED_REGISTER_OP(rand_augment, RandAugment);
SEEDFEED_REGISTER_OP(trivial_augment_wide, TrivialAugmentWide);

}  // namespace
}  // namespace seedfeed
