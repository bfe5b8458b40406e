// The ops that take or give colour: RandomGrayscale, Grayscale and RGB.
#include "common/base/fail.h"
#include "server/ops/adjust.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Gives a grey image one channel or three.
void SetChannels(Canvas& canvas, int channels) {
  const Image in = canvas.Pixels();
  if (in.channels == channels) return;
  const Image out = Image::Make(in.size(), channels, canvas.arena());
  for (int y = 0; y < in.height; ++y) {
    const uint8_t* from = in.Row(y);
    uint8_t* to = out.Row(y);
    for (int x = 0; x < in.width; ++x, from += in.channels, to += channels) {
      to[0] = to[channels / 2] = to[channels - 1] = *from;
    }
  }
  canvas.Replace(out);
}

class RandomGrayscale : public Op {
 public:
  explicit RandomGrayscale(const proto::RandomGrayscale& spec) : p_(ParseProbability(spec.p())) {}

  void Describe(Output& output) override { RequireGreyOrRgb(output); }

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    canvas.trace().Note("grayscale");
    MakeGrey(canvas.Pixels());
  }

 private:
  double p_;
};

class Grayscale : public Op {
 public:
  explicit Grayscale(const proto::Grayscale& spec) : channels_(spec.num_output_channels()) {
    if (channels_ != 1 && channels_ != 3) {
      Fail("num_output_channels must be 1 or 3, not {}", channels_);
    }
  }

  void Describe(Output& output) override {
    RequireGreyOrRgb(output);
    output.channels = channels_;
  }

  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    MakeGrey(canvas.Pixels());
    SetChannels(canvas, channels_);
  }

 private:
  int channels_;
};

class Rgb : public Op {
 public:
  explicit Rgb(const proto::NoArguments& /*spec*/) {}

  void Describe(Output& output) override {
    grey_ = grey_ || output.channels != 3;
    if (grey_) RequireGreyOrRgb(output);
    output.channels = 3;
  }

  // An image that is known to be RGB is left unread, so that a later crop can still spare decoding.
  void Apply(Canvas& canvas, Draws& /*draws*/) const override {
    if (grey_) SetChannels(canvas, 3);
  }

 private:
  bool grey_ = false;
};

SEEDFEED_REGISTER_OP(random_grayscale, RandomGrayscale);
SEEDFEED_REGISTER_OP(grayscale, Grayscale);
SEEDFEED_REGISTER_OP(rgb, Rgb);

}  // namespace
}  // namespace seedfeed
