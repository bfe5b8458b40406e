// The ops of the SSD recipe that concern boxes: RandomZoomOut, RandomIoUCrop and
// SanitizeBoundingBoxes.
#include <algorithm>

#include "common/base/fail.h"
#include "common/base/op_defaults.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

class RandomZoomOut : public Op {
 public:
  explicit RandomZoomOut(const proto::RandomZoomOut& spec)
      : p_(ParseProbability(spec.p())),
        side_(ParseRange(spec, "side_range", {1, 100})),
        fill_(spec) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    fill_.Check(output);
    output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    const Size in = canvas.size();
    const double factor = side_.Draw(draws);
    Box box{0, 0, static_cast<int>(in.height * factor), static_cast<int>(in.width * factor)};
    CheckSize(box.height, box.width);
    box.left = -static_cast<int>((box.width - in.width) * draws.Unit());
    box.top = -static_cast<int>((box.height - in.height) * draws.Unit());
    NoteBox(canvas, "zoom_out", box);
    canvas.Crop(box, fill_.border());
  }

 private:
  double p_;
  Range side_;
  Fill fill_;
};

bool HoldsCentre(const Box& box, const Object& it) {
  const double x = (0.0 + it.left + it.right) / 2;
  const double y = (0.0 + it.top + it.bottom) / 2;
  return box.left < x && x < box.right() && box.top < y && y < box.bottom();
}

// Returns the intersection over the union. The box must hold the object's centre.
double Overlap(const Box& box, const Object& it) {
  const double both =
      (std::min<double>(it.right, box.right()) - std::max<double>(it.left, box.left)) *
      (std::min<double>(it.bottom, box.bottom()) - std::max<double>(it.top, box.top));
  const double own = (0.0 + it.right - it.left) * (0.0 + it.bottom - it.top);
  return both / (own + 1.0 * box.height * box.width - both);
}

class RandomIoUCrop : public Op {
 public:
  explicit RandomIoUCrop(const proto::RandomIoUCrop& spec)
      : scale_(ParseRange(std::array{spec.min_scale(), spec.max_scale()}, "the scale", {0, 1})),
        aspect_(ParseRange(std::array{spec.min_aspect_ratio(), spec.max_aspect_ratio()},
                           "the aspect ratio", {0, 1e300})),
        options_(ListOrDefault(spec, "sampler_options")),
        trials_(static_cast<int>(ParseNumber(spec.trials(), "trials", {1, 1000}))) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    RequireBoxes(output);
    output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const std::optional<Box> box = Choose(canvas, draws);
    if (!box) return;
    NoteBox(canvas, "crop", *box);
    const std::span<const Object> before = canvas.objects();
    canvas.Crop(*box);
    // As in torchvision, a box whose centre is left out becomes empty, and stays until it is
    // sanitised.
    const std::span<Object> after = canvas.arena().Make<Object>(before.size());
    for (size_t i = 0; i < after.size(); ++i) {
      after[i] =
          HoldsCentre(*box, before[i]) ? canvas.objects()[i] : Object{0, 0, 0, 0, before[i].number};
    }
    canvas.set_objects(after);
  }

 private:
  // torchvision has no such limit, and never ends if no option can be met.
  static constexpr int kMostRounds = 100;

  std::optional<Box> Choose(const Canvas& canvas, Draws& draws) const {
    const Size in = canvas.size();
    for (int round = 0; round < kMostRounds && !canvas.objects().empty(); ++round) {
      const double least = options_[draws.Below(options_.size())];
      if (least >= 1) break;
      for (int trial = 0; trial < trials_; ++trial) {
        Box box;
        box.width = static_cast<int>(in.width * scale_.Draw(draws));
        box.height = static_cast<int>(in.height * scale_.Draw(draws));
        if (box.width == 0 || box.height == 0) continue;
        const double aspect = 1.0 * box.width / box.height;
        if (aspect < aspect_.low || aspect > aspect_.high) continue;
        box.left = static_cast<int>((in.width - box.width) * draws.Unit());
        box.top = static_cast<int>((in.height - box.height) * draws.Unit());
        const auto suits = [&](const Object& it) {
          return HoldsCentre(box, it) && Overlap(box, it) >= least;
        };
        if (std::ranges::any_of(canvas.objects(), suits)) return box;
      }
    }
    return std::nullopt;
  }

  Range scale_;
  Range aspect_;
  std::vector<double> options_;
  int trials_;
};

class SanitizeBoundingBoxes : public Op {
 public:
  explicit SanitizeBoundingBoxes(const proto::SanitizeBoundingBoxes& spec)
      : min_size_(ParseNumber(spec.min_size(), "min_size", {1, 1e18})),
        min_area_(ParseNumber(spec.min_area(), "min_area", {1, 1e18})) {}

  void Describe(Output& output) override { RequireBoxes(output); }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    const std::span<Object> kept = canvas.arena().Make<Object>(canvas.objects().size());
    const auto end = std::ranges::copy_if(canvas.objects(), kept.begin(), [this](const Object& it) {
      const float width = it.right - it.left;
      const float height = it.bottom - it.top;
      return width >= min_size_ && height >= min_size_ && width * height >= min_area_;
    });
    if (end.out != kept.end()) canvas.trace().Note("dropped_boxes={}", kept.end() - end.out);
    canvas.set_objects({kept.begin(), end.out});
  }

 private:
  double min_size_;
  double min_area_;
};

SEEDFEED_REGISTER_OP(random_zoom_out, RandomZoomOut);
SEEDFEED_REGISTER_OP(random_iou_crop, RandomIoUCrop);
SEEDFEED_REGISTER_OP(sanitize_bounding_boxes, SanitizeBoundingBoxes);

}  // namespace
}  // namespace seedfeed
