#include "server/ops/erase.h"

#include "common/base/fail.h"
#include "common/base/op_defaults.h"
#include "common/stream/distributions.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

class RandomErasing : public Op {
 public:
  explicit RandomErasing(const proto::RandomErasing& spec)
      : spec_(spec), p_(ParseProbability(spec.p())), scale_(ParseRange(spec, "scale", {0, 1})) {
    const Range ratio = ParseRange(spec, "ratio", {1e-6, 1e6});
    log_ratio_ = {Log(ratio.low), Log(ratio.high)};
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
    const std::optional<Box> box = Choose(canvas.size(), draws);
    if (!box) return;
    NoteBox(canvas, "erase", *box);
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
  std::optional<Box> Choose(Size in, Draws& draws) const {
    for (int attempt = 0; attempt < 10; ++attempt) {
      const double area = 1.0 * in.height * in.width * draws.Uniform(scale_.low, scale_.high);
      const double aspect = Exp(draws.Uniform(log_ratio_.low, log_ratio_.high));
      const double h = Round(std::sqrt(area * aspect));
      const double w = Round(std::sqrt(area / aspect));
      if (h >= in.height || w >= in.width) continue;
      const int top = draws.UpTo(in.height - static_cast<int>(h));
      const int left = draws.UpTo(in.width - static_cast<int>(w));
      return Box{top, left, static_cast<int>(h), static_cast<int>(w)};
    }
    return std::nullopt;
  }

  proto::RandomErasing spec_;
  double p_;
  Range scale_;
  Range log_ratio_{};
  PerChannel value_{};
  bool floating_ = false;
  bool normalized_ = false;
};

SEEDFEED_REGISTER_OP(random_erasing, RandomErasing);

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
