#include "server/ops/erase.h"

#include "common/base/fail.h"
#include "common/base/op_defaults.h"
#include "common/stream/distributions.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Draws the boxes to erase, from an op's `scale` and `ratio`.
class ErasedBoxes {
 public:
  explicit ErasedBoxes(const google::protobuf::Message& spec)
      : scale_(ParseRange(spec, "scale", {0, 1})) {
    const Range ratio = ParseRange(spec, "ratio", {1e-6, 1e6});
    log_ratio_ = {Log(ratio.low), Log(ratio.high)};
  }

  // Draws one of `count` boxes, among which the area is divided.
  std::optional<Box> Draw(const Canvas& canvas, Draws& draws, int count = 1) const {
    const Size in = canvas.size();
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = 1.0 * in.height * in.width * scale_.Draw(draws) / count;
      const double aspect = Exp(log_ratio_.Draw(draws));
      const double h = Round(std::sqrt(area * aspect));
      const double w = Round(std::sqrt(area / aspect));
      if (h >= in.height || w >= in.width) continue;
      const int top = draws.UpTo(in.height - static_cast<int>(h));
      const int left = draws.UpTo(in.width - static_cast<int>(w));
      const Box box{top, left, static_cast<int>(h), static_cast<int>(w)};
      NoteBox(canvas, "erase", box);
      return box;
    }
    return std::nullopt;
  }

 private:
  Range scale_;
  Range log_ratio_{};
};

class RandomErasing : public Op {
 public:
  explicit RandomErasing(const proto::RandomErasing& spec)
      : spec_(spec), p_(ParseProbability(spec.p())), boxes_(spec) {
    if (spec.random() && !spec.value().empty()) Fail("value and random exclude each other");
  }

  void Describe(Output& output) override {
    RequireUnblended(output);
    floating_ = output.floating();
    normalized_ = output.normalize.has_value();
    if (spec_.random() && !floating_) Fail("random values are floats; put it after Normalize");
    const std::vector<double> values = ListOrDefault(spec_, "value");
    const auto given = static_cast<int>(values.size());
    if (given > 1 && given != output.channels) {
      Fail("value has {} numbers, but the images have {} channels", given, output.channels);
    }
    for (int c = 0; c < output.channels; ++c) {
      const double value = values[c % given];
      if (floating_ ? !(std::abs(value) <= 1e12) : !(value >= 0 && value <= 255)) {
        Fail("the image cannot hold the value {}", value);
      }
      value_[c] = static_cast<float>(value);
    }
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    const std::optional<Box> box = boxes_.Draw(canvas, draws);
    if (!box) return;
    if (floating_) {
      return canvas.Erase(
          {*box, value_, spec_.random() ? std::optional(draws) : std::nullopt, normalized_});
    }
    const Image part = canvas.Pixels().Crop(*box);
    for (size_t i = 0; part.height > 0 && i < part.row_bytes(); ++i) {
      part.data[i] = static_cast<uint8_t>(value_[i % part.channels]);
    }
    for (int y = 1; y < part.height; ++y) std::memcpy(part.Row(y), part.data, part.row_bytes());
  }

 private:
  proto::RandomErasing spec_;
  double p_;
  ErasedBoxes boxes_;
  PerChannel value_{};
  bool floating_ = false;
  bool normalized_ = false;
};

class TimmErasing : public Op {
 public:
  explicit TimmErasing(const proto::TimmErasing& spec) : spec_(spec), boxes_(spec) {
    ParseProbability(spec.p());
    ParseRange(std::array{1.0 * spec.min_count(), 1.0 * spec.max_count()}, "the count", {0, 100});
    if (spec.mode() != "const" && spec.mode() != "rand" && spec.mode() != "pixel") {
      Fail("mode must be 'const', 'rand' or 'pixel', not '{}'", spec.mode());
    }
  }

  void Describe(Output& output) override {
    RequireUnblended(output);
    if (!output.floating()) Fail("it works on floats; put it after Normalize");
    normalized_ = output.normalize.has_value();
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= spec_.p()) return;
    const int count = spec_.min_count() + draws.UpTo(spec_.max_count() - spec_.min_count());
    for (int i = 0; i < count; ++i) {
      const std::optional<Box> box = boxes_.Draw(canvas, draws, count);
      if (!box) continue;
      Erasure erasure{*box, {}, std::nullopt, normalized_};
      // Each box's noise has a key of its own, since it is drawn later.
      if (spec_.mode() == "pixel") erasure.noise = Draws({.seed = draws.Word()}, 0);
      for (int c = 0; spec_.mode() == "rand" && c < kMaxChannels; ++c) {
        erasure.value[c] = static_cast<float>(NormalPair(draws).first);
      }
      canvas.Erase(erasure);
    }
  }

 private:
  proto::TimmErasing spec_;
  ErasedBoxes boxes_;
  bool normalized_ = false;
};

SEEDFEED_REGISTER_OP(random_erasing, RandomErasing);
SEEDFEED_REGISTER_OP(timm_erasing, TimmErasing);

}  // namespace

void EraseFloats(const Canvas& canvas, const Output& output, float* values) {
  for (const Erasure* it = canvas.erasures(); it != nullptr; it = it->next) {
    const Rescale later = it->normalized ? Rescale() : output.normalize.value_or(Rescale());
    std::optional<Draws> noise = it->noise;
    std::pair<double, double> pair;
    bool second = true;
    const size_t stride = output.channels_last ? output.channels : 1;
    for (int c = 0; c < output.channels; ++c) {
      for (int y = it->box.top; y < it->box.top + it->box.height; ++y) {
        float* out = values + output.Place(c, y, it->box.left);
        for (int x = 0; x < it->box.width; ++x) {
          float value = it->value[c];
          if (noise) {
            second = !second;
            if (!second) pair = NormalPair(*noise);
            value = static_cast<float>(second ? pair.second : pair.first);
          }
          out[x * stride] = value * later.scale[c] + later.bias[c];
        }
      }
    }
  }
}

}  // namespace seedfeed
