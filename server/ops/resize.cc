// Resize and RandomResizedCrop.
#include <algorithm>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

class Resize : public Op {
 public:
  explicit Resize(const proto::Resize& spec)
      : filter_(Filter::Parse(spec.interpolation(), spec.antialias())),
        keep_aspect_(spec.size_size() < 2),
        max_size_(spec.max_size()) {
    if (!spec.size().empty() || !spec.has_max_size()) size_ = ParseSize(spec.size());
    if (spec.has_max_size() && (!keep_aspect_ || max_size_ <= size_.height)) {
      Fail("max_size must be greater than size, and size one number");
    }
  }

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = Target(output.size);
    if (!keep_aspect_) output.FixSize(size_);
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    canvas.Resize(Target(canvas.size()), filter_);
  }

 private:
  Size Target(Size in) const {
    if (!keep_aspect_) return size_;
    const int64_t shorter = std::min(in.height, in.width);
    const int64_t longer = std::max(in.height, in.width);
    int64_t new_shorter = size_.height;
    int64_t new_longer = new_shorter * longer / shorter;
    if (new_shorter == 0) {
      new_shorter = max_size_ * shorter / longer;
      new_longer = max_size_;
    } else if (max_size_ != 0 && new_longer > max_size_) {
      new_shorter = max_size_ * new_shorter / new_longer;
      new_longer = max_size_;
    }
    if (new_longer > kMaxSide) CheckSize(new_shorter, new_longer);
    const Size wide{static_cast<int>(std::max<int64_t>(new_shorter, 1)),
                    static_cast<int>(new_longer)};
    return in.width <= in.height ? Size{wide.width, wide.height} : wide;
  }

  Filter filter_;
  bool keep_aspect_;
  int max_size_;
  Size size_;  // Zero if only max_size was given.
};

class RandomResizedCrop : public Op {
 public:
  explicit RandomResizedCrop(const proto::RandomResizedCrop& spec)
      : size_(ParseSize(spec.size())),
        filter_(Filter::Parse(spec.interpolation(), spec.antialias())),
        scale_(ParseRange(spec, "scale", {0, 1e6})),
        ratio_(ParseRange(spec, "ratio", {1e-6, 1e6})),
        log_ratio_{Log(ratio_.low), Log(ratio_.high)} {}

  void Describe(Output& output) override {
    RequireLevels(output);
    output.FixSize(size_);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const Box box = Choose(canvas.size(), draws);
    NoteBox(canvas, "crop", box);
    canvas.Crop(box);
    canvas.Resize(size_, filter_);
  }

 private:
  Box Choose(Size in, Draws& draws) const {
    const double height = in.height;
    const double width = in.width;
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = height * width * scale_.Draw(draws);
      const double aspect = Exp(log_ratio_.Draw(draws));
      const double w = Round(std::sqrt(area * aspect));
      const double h = Round(std::sqrt(area / aspect));
      if (w < 1 || w > width || h < 1 || h > height) continue;
      Box box{0, 0, static_cast<int>(h), static_cast<int>(w)};
      box.top = draws.UpTo(in.height - box.height);
      box.left = draws.UpTo(in.width - box.width);
      return box;
    }
    Size size = in;
    if (width / height < ratio_.low) {
      size.height = std::max(static_cast<int>(Round(width / ratio_.low)), 1);
    } else if (width / height > ratio_.high) {
      size.width = std::max(static_cast<int>(Round(height * ratio_.high)), 1);
    }
    return {(in.height - size.height) / 2, (in.width - size.width) / 2, size.height, size.width};
  }

  Size size_;
  Filter filter_;
  Range scale_;
  Range ratio_;
  Range log_ratio_;
};

SEEDFEED_REGISTER_OP(resize, Resize);
SEEDFEED_REGISTER_OP(random_resized_crop, RandomResizedCrop);

}  // namespace
}  // namespace seedfeed
