// The ops that resize both sides by one factor: ScaleJitter, RandomShortestSize, RandomResize and
// timm's ResizeKeepRatio.
#include <algorithm>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Rounds a side down, and keeps it within what CheckSize can judge.
int ScaledSide(double side) { return static_cast<int>(std::clamp(side, 1.0, kMaxSide + 1.0)); }

Size Scaled(Size in, double factor) {
  return {ScaledSide(in.height * factor), ScaledSide(in.width * factor)};
}

void ResizeAndNote(Canvas& canvas, Size size, Filter filter) {
  if (std::max(size.height, size.width) > kMaxSide) CheckSize(size.height, size.width);
  canvas.trace().Note("resize(height={} width={} of {}x{})", size.height, size.width,
                      canvas.size().height, canvas.size().width);
  canvas.Resize(size, filter);
}

class ScaleJitter : public Op {
 public:
  explicit ScaleJitter(const proto::ScaleJitter& spec)
      : scale_(ParseRange(spec, "scale_range", {0, 1e6})),
        filter_(Filter::Parse(spec.interpolation(), spec.antialias())) {
    const Size given = ParseSize(spec.target_size());
    target_ = {given.width, given.height};  // torchvision names the width first.
  }

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = Target(output.size, scale_.low / 2 + scale_.high / 2);
    output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    ResizeAndNote(canvas, Target(canvas.size(), scale_.Draw(draws)), filter_);
  }

 private:
  Size Target(Size in, double scale) const {
    return Scaled(
        in, std::min(1.0 * target_.height / in.height, 1.0 * target_.width / in.width) * scale);
  }

  Size target_;
  Range scale_;
  Filter filter_;
};

class RandomShortestSize : public Op {
 public:
  explicit RandomShortestSize(const proto::RandomShortestSize& spec)
      : spec_(spec), filter_(Filter::Parse(spec.interpolation(), spec.antialias())) {
    if (spec.min_size().empty()) Fail("it needs a min_size");
    for (const int size : spec.min_size()) ParseNumber(size, "min_size", {1, kMaxSide});
    if (spec.has_max_size()) ParseNumber(spec.max_size(), "max_size", {1, kMaxSide});
  }

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = Target(output.size, spec_.min_size(0));
    if (spec_.min_size_size() > 1) output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const int shorter = spec_.min_size(draws.UpTo(spec_.min_size_size() - 1));
    ResizeAndNote(canvas, Target(canvas.size(), shorter), filter_);
  }

 private:
  Size Target(Size in, int shorter) const {
    const double factor = 1.0 * shorter / std::min(in.height, in.width);
    const double most = 1.0 * spec_.max_size() / std::max(in.height, in.width);
    return Scaled(in, spec_.has_max_size() ? std::min(factor, most) : factor);
  }

  proto::RandomShortestSize spec_;
  Filter filter_;
};

class RandomResize : public Op {
 public:
  explicit RandomResize(const proto::RandomResize& spec)
      : least_(static_cast<int>(ParseNumber(spec.min_size(), "min_size", {1, kMaxSide}))),
        end_(static_cast<int>(ParseNumber(spec.max_size(), "max_size", {least_ + 1.0, kMaxSide}))),
        filter_(Filter::Parse(spec.interpolation(), spec.antialias())) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = Target(output.size, least_);
    output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    ResizeAndNote(canvas, Target(canvas.size(), least_ + draws.UpTo(end_ - least_ - 1)), filter_);
  }

 private:
  static Size Target(Size in, int shorter) {
    const double before = std::min(in.height, in.width);
    return {ScaledSide(1.0 * shorter * in.height / before),
            ScaledSide(1.0 * shorter * in.width / before)};
  }

  int least_;
  int end_;
  Filter filter_;
};

class TimmResize : public Op {
 public:
  explicit TimmResize(const proto::TimmResize& spec)
      : size_(ParseSize(spec.size())),
        longest_(ParseNumber(spec.longest(), "longest", {0, 1})),
        filter_(Filter::Parse(spec.interpolation(), true)) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = Target(output.size);
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    ResizeAndNote(canvas, Target(canvas.size()), filter_);
  }

 private:
  Size Target(Size in) const {
    const double down = 1.0 * in.height / size_.height;
    const double across = 1.0 * in.width / size_.width;
    const double ratio =
        std::max(down, across) * longest_ + std::min(down, across) * (1 - longest_);
    return {ScaledSide(Round(in.height / ratio)), ScaledSide(Round(in.width / ratio))};
  }

  Size size_;
  double longest_;
  Filter filter_;
};

SEEDFEED_REGISTER_OP(scale_jitter, ScaleJitter);
SEEDFEED_REGISTER_OP(random_shortest_size, RandomShortestSize);
SEEDFEED_REGISTER_OP(random_resize, RandomResize);
SEEDFEED_REGISTER_OP(timm_resize, TimmResize);

}  // namespace
}  // namespace seedfeed
