// The ops that make one fixed change with some probability, such as RandomSolarize.
#include "common/base/fail.h"
#include "server/ops/changes.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

double RequiredNumber(bool given, double value, const char* name, Range allowed) {
  if (!given) Fail("it needs {}", name);
  return ParseNumber(value, name, allowed);
}

class RandomChange : public Op {
 public:
  RandomChange(const proto::Chance& spec, Change change) : RandomChange(spec.p(), change, 0) {}
  explicit RandomChange(const proto::RandomSolarize& spec)
      : RandomChange(
            spec.p(), Change::kSolarize,
            RequiredNumber(spec.has_threshold(), spec.threshold(), "threshold", {0, 256})) {}
  explicit RandomChange(const proto::RandomPosterize& spec)
      : RandomChange(spec.p(), Change::kPosterize,
                     RequiredNumber(spec.has_bits(), spec.bits(), "bits", {0, 8})) {}
  explicit RandomChange(const proto::RandomAdjustSharpness& spec)
      : RandomChange(spec.p(), Change::kSharpness,
                     RequiredNumber(spec.has_sharpness_factor(), spec.sharpness_factor(),
                                    "sharpness_factor", {0, 1e6})) {}

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    canvas.trace().Note("{}({:.6g})", NameOf(change_), amount_);
    MakeChange(change_, amount_, canvas);
  }

 private:
  RandomChange(double p, Change change, double amount)
      : p_(ParseProbability(p)), change_(change), amount_(amount) {}

  double p_;
  Change change_;
  double amount_;
};

SEEDFEED_REGISTER_OP(random_solarize, RandomChange);
SEEDFEED_REGISTER_OP(random_posterize, RandomChange);
SEEDFEED_REGISTER_OP(random_adjust_sharpness, RandomChange);
SEEDFEED_REGISTER_OP(random_invert, RandomChange, Change::kInvert);
SEEDFEED_REGISTER_OP(random_equalize, RandomChange, Change::kEqualize);
SEEDFEED_REGISTER_OP(random_autocontrast, RandomChange, Change::kAutoContrast);

}  // namespace
}  // namespace seedfeed
