#include "server/ops/registry.h"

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

SEEDFEED_REGISTER_OP(random_horizontal_flip, RandomFlip, /*vertical=*/false);
SEEDFEED_REGISTER_OP(random_vertical_flip, RandomFlip, /*vertical=*/true);

}  // namespace
}  // namespace seedfeed
