// RandomCrop, CenterCrop and Pad. Each cuts out a window, which may reach past the image's edges.
#include <algorithm>
#include <array>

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

// Cuts windows out of an image, and fills any part outside the image by the padding mode.
class Border {
 public:
  Border() = default;
  Border(const std::string& mode, const Fill& fill) : fill_(fill) {
    constexpr std::array kNames{"constant", "edge", "reflect", "symmetric"};
    const auto* name = std::ranges::find(kNames, mode);
    if (name == kNames.end()) {
      Fail("padding_mode must be 'constant', 'edge', 'reflect' or 'symmetric', not '{}'", mode);
    }
    mode_ = static_cast<Mode>(name - kNames.begin());
  }

  void Check(const Output& output) const {
    RequireLevels(output);
    fill_.Check(output);
  }

  void Cut(Canvas& canvas, const Box& box) const {
    const Size size = canvas.size();
    if (box.top >= 0 && box.left >= 0 && box.top + box.height <= size.height &&
        box.left + box.width <= size.width) {
      return canvas.Crop(box);
    }
    const Image in = canvas.Pixels();
    const Image out = Image::Make(box.size(), in.channels, canvas.arena());
    const int begin = std::clamp(-box.left, 0, box.width);
    const int end = std::clamp(in.width - box.left, begin, box.width);
    for (int y = 0; y < out.height; ++y) {
      const int from_y = Inside(box.top + y, in.height);
      const auto extend = [&](int first, int last) {
        for (int x = first; x < last; ++x) {
          const int from_x = from_y < 0 ? -1 : Inside(box.left + x, in.width);
          std::copy_n(from_x < 0 ? fill_.data() : in.At(from_y, from_x), in.channels, out.At(y, x));
        }
      };
      if (from_y < 0 || begin == end) {
        extend(0, out.width);
        continue;
      }
      extend(0, begin);
      std::copy(in.At(from_y, box.left + begin), in.At(from_y, box.left + end), out.At(y, begin));
      extend(end, out.width);
    }
    canvas.Replace(out);
  }

 private:
  enum Mode { kConstant, kEdge, kReflect, kSymmetric };

  // Maps a coordinate to the one in [0, size) whose pixel it takes, or to -1 for the fill colour.
  int Inside(int at, int size) const {
    if (at >= 0 && at < size) return at;
    if (mode_ == kConstant) return -1;
    if (mode_ == kEdge || size == 1) return std::clamp(at, 0, size - 1);
    const int period = mode_ == kReflect ? 2 * size - 2 : 2 * size;
    const int phase = (at % period + period) % period;
    return phase < size ? phase : period - phase - (mode_ == kReflect ? 0 : 1);
  }

  Mode mode_ = kConstant;
  Fill fill_;
};

class RandomCrop : public Op {
 public:
  explicit RandomCrop(const proto::RandomCrop& spec)
      : size_(ParseSize(spec.size())),
        padding_(Padding::Parse(spec.padding())),
        pad_if_needed_(spec.pad_if_needed()),
        border_(spec.padding_mode(), Fill(spec)) {}

  void Describe(Output& output) override {
    border_.Check(output);
    output.size = size_;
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
    border_.Cut(canvas, box);
  }

 private:
  Size size_;
  Padding padding_;
  bool pad_if_needed_;
  Border border_;
};

class CenterCrop : public Op {
 public:
  explicit CenterCrop(const proto::CenterCrop& spec) : size_(ParseSize(spec.size())) {}

  void Describe(Output& output) override {
    RequireLevels(output);
    output.size = size_;
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    const auto start = [](int spare) {
      return spare < 0 ? spare / 2 : static_cast<int>(Round(spare / 2.0));
    };
    Border().Cut(canvas, {start(canvas.size().height - size_.height),
                          start(canvas.size().width - size_.width), size_.height, size_.width});
  }

 private:
  Size size_;
};

class Pad : public Op {
 public:
  explicit Pad(const proto::Pad& spec)
      : padding_(Padding::Parse(spec.padding())), border_(spec.padding_mode(), Fill(spec)) {
    if (spec.padding().empty()) Fail("it needs a padding");
  }

  void Describe(Output& output) override {
    border_.Check(output);
    output.size = Window(output.size).size();
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    border_.Cut(canvas, Window(canvas.size()));
  }

 private:
  Box Window(Size in) const {
    const Box box{-padding_.top, -padding_.left, in.height + padding_.top + padding_.bottom,
                  in.width + padding_.left + padding_.right};
    CheckSize(box.height, box.width);
    return box;
  }

  Padding padding_;
  Border border_;
};

SEEDFEED_REGISTER_OP(random_crop, RandomCrop);
SEEDFEED_REGISTER_OP(center_crop, CenterCrop);
SEEDFEED_REGISTER_OP(pad, Pad);

}  // namespace
}  // namespace seedfeed
