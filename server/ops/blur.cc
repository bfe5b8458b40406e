#include <algorithm>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"
#include "server/ops/resample.h"

namespace seedfeed {
namespace {

class GaussianBlur : public Op {
 public:
  explicit GaussianBlur(proto::GaussianBlur spec) {
    const Size given = ParseSize(spec.kernel_size());
    kernel_ = {given.width, given.height};  // torchvision names the width first.
    for (const int side : spec.kernel_size()) {
      if (side % 2 == 0 || side > 1023)
        Fail("kernel_size must be odd and under 1024, not {}", side);
    }
    if (spec.sigma_size() == 1) spec.add_sigma(spec.sigma(0));
    sigma_ = ParseRange(spec, "sigma", {1e-6, 1e6});
  }

  void Describe(Output& output) override { RequireLevels(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const Size size = canvas.size();
    if (kernel_.height / 2 >= size.height || kernel_.width / 2 >= size.width) {
      Fail<BadSample>("GaussianBlur's kernel of {}x{} is too large for an image of {}x{}",
                      kernel_.height, kernel_.width, size.height, size.width);
    }
    const double sigma = sigma_.Draw(draws);
    canvas.trace().Note("blur(sigma={:.6g})", sigma);
    const auto taps = [&](int length, int side) {
      const std::span<double> kernel = canvas.arena().Make<double>(side);
      for (int i = 0; i < side; ++i) {
        const double x = (i - (side - 1) / 2.0) / sigma;
        kernel[i] = Exp(std::max(-0.5 * x * x, -700.0));
      }
      return Taps::Convolution(length, kernel, canvas.arena());
    };
    canvas.Replace(Resample(canvas.Pixels(), taps(size.width, kernel_.width),
                            taps(size.height, kernel_.height), canvas.arena()));
  }

 private:
  Size kernel_;
  Range sigma_{};
};

SEEDFEED_REGISTER_OP(gaussian_blur, GaussianBlur);

}  // namespace
}  // namespace seedfeed
