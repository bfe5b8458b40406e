// The ops that cut out a window, which may reach past the image's edges.
#include <algorithm>

#include "common/base/fail.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

using Numbers = google::protobuf::RepeatedField<int32_t>;

struct Padding {
  static Padding Parse(const Numbers& sides) {
    for (const int32_t side : sides) {
      if (side < 0 || side > kMaxSide) Fail("padding must be from 0 to {}, not {}", kMaxSide, side);
    }
    const int count = sides.size();
    if (count == 0) return {};
    if (count == 3 || count > 4) Fail("padding must be 1, 2 or 4 numbers, not {}", count);
    return {sides[0], sides[1 % count], sides[2 % count], sides[3 % count]};
  }

  int left = 0;
  int top = 0;
  int right = 0;
  int bottom = 0;
};

class RandomCrop : public Op {
 public:
  explicit RandomCrop(const proto::RandomCrop& spec)
      : size_(ParseSize(spec.size())),
        padding_(Padding::Parse(spec.padding())),
        pad_if_needed_(spec.pad_if_needed()),
        fill_(spec) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    fill_.Check(output);
    output.FixSize(size_);
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    // These say how far the crop can move, and are negative if it does not fit.
    const int down = canvas.size().height + padding_.top + padding_.bottom - size_.height;
    const int across = canvas.size().width + padding_.left + padding_.right - size_.width;
    if (!pad_if_needed_ && (down < 0 || across < 0)) {
      Fail<BadSample>(
          "RandomCrop needs {}x{} pixels, but with its padding the image has {}x{}; "
          "resize it first, or set pad_if_needed",
          size_.height, size_.width, size_.height + down, size_.width + across);
    }
    // If the image is too small, the shortfall is padded on both sides, as torchvision does.
    const int top = draws.UpTo(std::abs(down)) + std::min(down, 0) - padding_.top;
    const int left = draws.UpTo(std::abs(across)) + std::min(across, 0) - padding_.left;
    const Box box{top, left, size_.height, size_.width};
    NoteBox(canvas, "crop", box);
    canvas.Crop(box, fill_.border());
  }

 private:
  Size size_;
  Padding padding_;
  bool pad_if_needed_;
  Fill fill_;
};

class CenterCrop : public Op {
 public:
  explicit CenterCrop(const proto::CenterCrop& spec) : size_(ParseSize(spec.size())) {}
  explicit CenterCrop(const proto::TimmCrop& spec) : size_(ParseSize(spec.size())), fill_(spec) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    fill_.Check(output);
    output.FixSize(size_);
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    const auto start = [](int spare) {
      return spare < 0 ? spare / 2 : static_cast<int>(Round(spare / 2.0));
    };
    canvas.Crop({start(canvas.size().height - size_.height),
                 start(canvas.size().width - size_.width), size_.height, size_.width},
                fill_.border());
  }

 private:
  Size size_;
  Fill fill_;
};

class Pad : public Op {
 public:
  explicit Pad(const proto::Pad& spec) : padding_(Padding::Parse(spec.padding())), fill_(spec) {
    if (spec.padding().empty()) Fail("it needs a padding");
  }

  void Describe(Output& output) override {
    RequireLevels(output);
    fill_.Check(output);
    output.size = Window(output.size).size();
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    canvas.Crop(Window(canvas.size()), fill_.border());
  }

 private:
  Box Window(Size in) const {
    const Box box{-padding_.top, -padding_.left, in.height + padding_.top + padding_.bottom,
                  in.width + padding_.left + padding_.right};
    CheckSize(box.height, box.width);
    return box;
  }

  Padding padding_;
  Fill fill_;
};

class TimmTrim : public Op {
 public:
  explicit TimmTrim(const proto::TimmTrim& spec)
      : border_(static_cast<int>(ParseNumber(spec.border_size(), "border_size", {0, kMaxSide}))) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    const Box box = Window(output.size);
    output.size = {std::max(box.height, 1), std::max(box.width, 1)};
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    const Box box = Window(canvas.size());
    CheckSize(box.height, box.width);
    canvas.Crop(box);
  }

 private:
  Box Window(Size in) const {
    return {border_, border_, in.height - 2 * border_, in.width - 2 * border_};
  }

  int border_;
};

SEEDFEED_REGISTER_OP(random_crop, RandomCrop);
SEEDFEED_REGISTER_OP(center_crop, CenterCrop);
SEEDFEED_REGISTER_OP(pad, Pad);
SEEDFEED_REGISTER_OP(timm_crop, CenterCrop);
SEEDFEED_REGISTER_OP(timm_trim, TimmTrim);

}  // namespace
}  // namespace seedfeed
