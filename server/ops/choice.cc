// RandomApply, RandomChoice and RandomOrder, which are the ops that hold other ops.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/base/fail.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Describes one of the held ops, and enforces two rules. An op that may be skipped cannot change
// the batch's type or layout. And the held ops must either all blend rows or all work on single
// samples; `blends` remembers which.
void DescribeBranch(const KeyedOp& keyed, Output& output, std::optional<bool>& blends) {
  const Output before = output;
  keyed.op->Describe(output);
  if (output.dtype != before.dtype || output.channels_last != before.channels_last ||
      output.normalize.has_value() != before.normalize.has_value() ||
      output.mask_dtype != before.mask_dtype) {
    Fail("it cannot hold Normalize, ToDtype or ChannelsLast, which every sample needs");
  }
  if (blends.value_or(output.blended) != output.blended) {
    Fail("it cannot hold MixUp or CutMix together with ops on single samples");
  }
  blends = output.blended;
}

// Makes `output` cover `other` too, which is what another branch gives.
void MergeBranch(const Output& other, Output& output) {
  if (other.channels != output.channels) {
    Fail("some images would have {} channels and others {}", other.channels, output.channels);
  }
  output.sizing = std::max(
      {output.sizing, other.sizing, other.size == output.size ? Sizing::kFixed : Sizing::kStored});
}

class RandomApply : public Op {
 public:
  RandomApply(const proto::RandomApply& spec, KeyedOps ops)
      : p_(ParseProbability(spec.p())), ops_(std::move(ops)) {
    if (ops_.empty()) Fail("it needs at least one transform");
  }

  void Describe(Output& output) override {
    RequireUnblended(output);
    std::optional<bool> blends;
    const Output skipped = output;
    for (const KeyedOp& keyed : ops_) DescribeBranch(keyed, output, blends);
    if (p_ < 1) MergeBranch(skipped, output);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    for (const KeyedOp& keyed : ops_) keyed.Apply(canvas, draws);
  }

 private:
  double p_;
  KeyedOps ops_;
};

class RandomChoice : public Op {
 public:
  RandomChoice(const proto::RandomChoice& spec, KeyedOps ops)
      : sums_(spec.p().begin(), spec.p().end()), ops_(std::move(ops)) {
    if (ops_.empty()) Fail("it needs at least one transform");
    if (sums_.empty()) sums_.assign(ops_.size(), 1);
    if (sums_.size() != ops_.size()) {
      Fail("it has {} transforms, but p has {} values", ops_.size(), sums_.size());
    }
    const bool negative = std::ranges::min(sums_) < 0;
    std::partial_sum(sums_.begin(), sums_.end(), sums_.begin());
    if (negative || !(sums_.back() > 1e-300 && std::isfinite(sums_.back()))) {
      Fail("p must be finite, not negative, and not all zero");
    }
  }

  void Describe(Output& output) override {
    RequireUnblended(output);
    std::optional<bool> blends;
    const Output before = output;
    for (const KeyedOp& keyed : ops_) {
      Output branch = before;
      DescribeBranch(keyed, branch, blends);
      if (&keyed == ops_.data()) output = branch;
      MergeBranch(branch, output);
      if (branch.classes != output.classes) Fail("its mixes must have the same num_classes");
    }
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const double target = (1 - draws.Unit()) * sums_.back();
    ops_[std::ranges::lower_bound(sums_, target) - sums_.begin()].Apply(canvas, draws);
  }

 private:
  std::vector<double> sums_;
  KeyedOps ops_;
};

class RandomOrder : public Op {
 public:
  RandomOrder(const proto::RandomOrder& /*spec*/, KeyedOps ops) : ops_(std::move(ops)) {
    if (ops_.empty()) Fail("it needs at least one transform");
  }

  // Every two ops meet in both orders when the list is taken forwards and backwards.
  void Describe(Output& output) override {
    const int channels = output.channels;
    Output backwards = output;
    std::optional<bool> blends;
    for (size_t i = 0; i < ops_.size(); ++i) {
      DescribeBranch(ops_[ops_.size() - 1 - i], backwards, blends);
      DescribeBranch(ops_[i], output, blends);
      if (output.channels != channels) Fail("it cannot hold an op that changes the channels");
    }
    if (*blends) Fail("it cannot hold MixUp or CutMix");
    MergeBranch(backwards, output);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    for (const size_t i : DrawOrder(ops_.size(), draws, canvas.arena()))
      ops_[i].Apply(canvas, draws);
  }

 private:
  KeyedOps ops_;
};

SEEDFEED_REGISTER_OP(random_order, RandomOrder);
SEEDFEED_REGISTER_OP(random_apply, RandomApply);
SEEDFEED_REGISTER_OP(random_choice, RandomChoice);

}  // namespace
}  // namespace seedfeed
