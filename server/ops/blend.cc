// MixUp and CutMix. These ops only draw a Blend for the batch, and Pipeline::BlendRows applies it.
#include <algorithm>
#include <cmath>

#include "common/base/fail.h"
#include "common/stream/distributions.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

class RowBlend : public Op {
 public:
  RowBlend(const proto::RowBlend& spec, bool cut) : spec_(spec), cut_(cut) {
    if (!(spec.alpha() >= 1e-6 && spec.alpha() <= 1e6)) {
      Fail("alpha must be from 1e-6 to 1e6, not {}", spec.alpha());
    }
  }

  void Describe(Output& output) override {
    RequireUnblended(output);
    if (output.has_boxes || output.mask_dtype) Fail("it cannot blend masks or boxes");
    if (!cut_ && !output.floating()) Fail("it works on floats; put Normalize or ToDtype before it");
    if (spec_.has_num_classes()) output.classes = std::max(spec_.num_classes(), 0);
    if (output.classes == 0) Fail("it needs a positive num_classes");
    output.blended = true;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    double share = Beta(spec_.alpha(), draws);
    if (cut_) {
      const Size size = canvas.size();
      const double reach = 0.5 * std::sqrt(1 - share);
      const auto span = [&](int side) {
        const int middle = draws.UpTo(side - 1);
        const auto half = static_cast<int>(reach * side);
        const int start = std::max(middle - half, 0);
        return std::pair(start, std::min(middle + half, side) - start);
      };
      const auto [left, width] = span(size.width);
      const auto [top, height] = span(size.height);
      canvas.blend.box = {top, left, height, width};
      share = 1 - 1.0 * height * width / (1.0 * size.height * size.width);
      NoteBox(canvas, "cut_mix", *canvas.blend.box);
    }
    canvas.blend.share = static_cast<float>(share);
    canvas.trace().Note("{}lam={:.6g}", cut_ ? "" : "mix_up ", share);
  }

 private:
  proto::RowBlend spec_;
  bool cut_;
};

SEEDFEED_REGISTER_OP(mix_up, RowBlend, /*cut=*/false);
SEEDFEED_REGISTER_OP(cut_mix, RowBlend, /*cut=*/true);

}  // namespace
}  // namespace seedfeed
