#include "server/ops/op.h"

namespace seedfeed {
namespace {

class RandomFlip : public Op {
 public:
  explicit RandomFlip(const proto::RandomFlip& spec) : p_(ParseProbability(spec.p())) {}

  void Describe(Output& /*output*/) const override {}

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() < p_) canvas.FlipAcross();
  }

 private:
  double p_;
};

}  // namespace

std::unique_ptr<Op> MakeOp(const proto::RandomFlip& spec) {
  return std::make_unique<RandomFlip>(spec);
}

}  // namespace seedfeed
