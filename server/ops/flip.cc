#include "server/ops/op.h"

namespace seedfeed {
namespace {

class RandomFlip : public Op {
 public:
  RandomFlip(const proto::RandomFlip& spec, bool vertical)
      : p_(ParseProbability(spec.p())), vertical_(vertical) {}

  void Describe(Output& output) override { RequireUnblended(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    canvas.trace().Note("{}_flip", vertical_ ? "vertical" : "horizontal");
    vertical_ ? canvas.FlipDown() : canvas.FlipAcross();
  }

 private:
  double p_;
  bool vertical_;
};

}  // namespace

std::unique_ptr<Op> MakeOp(const proto::RandomFlip& spec, bool vertical) {
  return std::make_unique<RandomFlip>(spec, vertical);
}

}  // namespace seedfeed
