// RandomApply and RandomChoice: ops that hold ops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/fail.h"
#include "server/ops/op.h"

namespace seedfeed {
namespace {

// An op that may be skipped cannot decide the batch's type, and all that are held together draw
// either for each sample or for the batch.
void DescribeBranch(const Step& step, Output& output, std::optional<bool>& mixes) {
  const Output before = output;
  step.op->Describe(output);
  if (output.dtype != before.dtype || output.channels_last != before.channels_last ||
      output.normalize.has_value() != before.normalize.has_value()) {
    Fail("it cannot hold Normalize, ToDtype or ChannelsLast, which every sample needs");
  }
  if (mixes.value_or(output.mixed) != output.mixed) {
    Fail("it cannot hold MixUp or CutMix together with ops on single samples");
  }
  mixes = output.mixed;
}

class RandomApply : public Op {
 public:
  RandomApply(double p, Steps steps) : p_(ParseProbability(p)), steps_(std::move(steps)) {
    if (steps_.empty()) Fail("it needs at least one transform");
  }

  void Describe(Output& output) override {
    RequireUnmixed(output);
    std::optional<bool> mixes;
    for (const Step& step : steps_) DescribeBranch(step, output, mixes);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    for (const Step& step : steps_) step.Apply(canvas, draws);
  }

 private:
  double p_;
  Steps steps_;
};

class RandomChoice : public Op {
 public:
  RandomChoice(const proto::RandomChoice& spec, Steps steps)
      : sums_(spec.p().begin(), spec.p().end()), steps_(std::move(steps)) {
    if (steps_.empty()) Fail("it needs at least one transform");
    if (sums_.empty()) sums_.assign(steps_.size(), 1);
    if (sums_.size() != steps_.size()) {
      Fail("it has {} transforms, but p has {} values", steps_.size(), sums_.size());
    }
    const bool negative = std::ranges::min(sums_) < 0;
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
    if (negative || !(sums_.back() > 1e-300 && std::isfinite(sums_.back()))) {
      Fail("p must be finite, not negative, and not all zero");
    }
  }

  void Describe(Output& output) override {
    RequireUnmixed(output);
    std::optional<bool> mixes;
    const Output before = output;
    for (const Step& step : steps_) {
      Output branch = before;
      DescribeBranch(step, branch, mixes);
      if (&step == steps_.data()) output = branch;
      if (branch.classes != output.classes) Fail("its mixes must have the same num_classes");
    }
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const double target = (1 - draws.Unit()) * sums_.back();
    steps_[std::ranges::lower_bound(sums_, target) - sums_.begin()].Apply(canvas, draws);
  }

 private:
  std::vector<double> sums_;
  Steps steps_;
};

}  // namespace

std::unique_ptr<Op> MakeOp(const proto::RandomApply& spec, Steps steps) {
  return std::make_unique<RandomApply>(spec.p(), std::move(steps));
}

std::unique_ptr<Op> MakeOp(const proto::RandomChoice& spec, Steps steps) {
  return std::make_unique<RandomChoice>(spec, std::move(steps));
}

}  // namespace seedfeed
