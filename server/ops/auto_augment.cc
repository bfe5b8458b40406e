// RandAugment, TrivialAugmentWide and AutoAugment. They make the same changes, and differ in how
// they choose them and how strong they make them.
#include <cmath>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/policies.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// The size of each change at the highest magnitude.
struct Strength {
  double shear;
  double pixels;         // A translation is this many pixels,
  double share_of_side;  // plus this share of the image's side.
  double degrees;
  double factor;
  int bits_lost;
};
constexpr Strength kUsualStrength{0.3, 0, 150.0 / 331, 30, 0.9, 4};
constexpr Strength kWideStrength{0.99, 32, 0, 135, 0.99, 6};

class Augmentation : public Warping {
 public:
  template <typename Spec>
  Augmentation(const Spec& spec, Strength strength) : Warping(spec), strength_(strength) {}

 protected:
  // `level` is the share of the full strength. `negative` applies to the changes that have a sign.
  void Make(Change change, double level, bool negative, Canvas& canvas) const {
    using enum Change;
    double amount = Amount(change, level, canvas.size());
    if (negative && change < kPosterize && amount != 0) amount = -amount;
    canvas.trace().Note("{}({:.6g})", NameOf(change), amount);
    if (change >= kBrightness && change <= kSharpness) amount = 1 + amount;
    // Rounding may have pushed a whole-number threshold slightly up.
    if (change == kSolarize) amount = 255 * amount - 1e-9;
    const bool whole_pixels = change == kTranslateX || change == kTranslateY;
    MakeChange(change, amount, canvas, whole_pixels ? Filter::kNearest : kernel(), border());
  }

 private:
  double Amount(Change change, double level, Size size) const {
    using enum Change;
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

  Strength strength_;
};

class RandAugment : public Augmentation {
 public:
  explicit RandAugment(const proto::RandAugment& spec)
      : RandAugment(spec, kUsualStrength, spec.num_ops(), spec.magnitude()) {}
  explicit RandAugment(const proto::TrivialAugmentWide& spec)
      : RandAugment(spec, kWideStrength, 1, std::nullopt) {}

  void Apply(Canvas& canvas, Draws& draws) const override {
    constexpr uint64_t kChoices = 14;
    for (int i = 0; i < changes_; ++i) {
      const auto change = static_cast<Change>(draws.Below(kChoices));
      const int bin = magnitude_.value_or(draws.UpTo(bins_ - 1));
      Make(change, 1.0 * bin / (bins_ - 1), draws.Unit() < 0.5, canvas);
    }
  }

 private:
  // If `magnitude` is unset, each change draws a magnitude of its own.
  template <typename Spec>
  RandAugment(const Spec& spec, Strength strength, int changes, std::optional<int> magnitude)
      : Augmentation(spec, strength),
        changes_(changes),
        magnitude_(magnitude),
        bins_(spec.num_magnitude_bins()) {
    ParseNumber(changes, "num_ops", {0, 100});
    if (bins_ < 2) Fail("num_magnitude_bins must be at least 2, not {}", bins_);
    if (magnitude) ParseNumber(*magnitude, "magnitude", {0, bins_ - 1.0});
  }

  int changes_;
  std::optional<int> magnitude_;
  int bins_;
};

class AutoAugment : public Augmentation {
 public:
  explicit AutoAugment(const proto::AutoAugment& spec)
      : Augmentation(spec, kUsualStrength), policy_(PolicyNamed(spec.policy())) {}

  void Apply(Canvas& canvas, Draws& draws) const override {
    for (const PolicyStep& step : policy_.subspan(2 * draws.Below(policy_.size() / 2), 2)) {
      const bool made = draws.Unit() < step.tenths / 10.0;
      const bool negative = draws.Unit() < 0.5;
      if (made) Make(step.change, step.bin / 9.0, negative, canvas);
    }
  }

 private:
  std::span<const PolicyStep> policy_;
};

SEEDFEED_REGISTER_OP(rand_augment, RandAugment);
SEEDFEED_REGISTER_OP(trivial_augment_wide, RandAugment);
SEEDFEED_REGISTER_OP(auto_augment, AutoAugment);

}  // namespace
}  // namespace seedfeed
