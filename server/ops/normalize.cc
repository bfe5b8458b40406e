#include <cmath>

#include "common/base/fail.h"
#include "server/ops/op.h"

namespace seedfeed {
namespace {

// It only describes the output: the arithmetic happens as the pixels are written to the slot.
class Normalize : public Op {
 public:
  explicit Normalize(proto::Normalize spec) : spec_(std::move(spec)) {}

  void Describe(Output& output) const override {
    if (output.dtype != DType::kUint8) Fail("a pipeline can have only one");
    for (const int count : {spec_.mean_size(), spec_.std_size()}) {
      if (count != 1 && count != output.channels) {
        Fail("mean and std must each have 1 or {} values, not {}", output.channels, count);
      }
    }
    output.dtype = DType::kFloat32;
    for (int c = 0; c < output.channels; ++c) {
      const double mean = spec_.mean(c % spec_.mean_size());
      const double deviation = spec_.std(c % spec_.std_size());
      if (!(std::abs(mean) <= 1e12 && std::abs(deviation) >= 1e-12 && std::isfinite(deviation))) {
        Fail("cannot subtract {} and divide by {}", mean, deviation);
      }
      output.scale[c] = static_cast<float>(1 / (255 * deviation));
      output.bias[c] = static_cast<float>(-mean / deviation);
    }
  }

  void Apply(Canvas& /*canvas*/, Draws& /*draws*/) const override {}

 private:
  proto::Normalize spec_;
};

}  // namespace

std::unique_ptr<Op> MakeOp(const proto::Normalize& spec) {
  return std::make_unique<Normalize>(spec);
}

}  // namespace seedfeed
