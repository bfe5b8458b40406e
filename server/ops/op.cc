#include "server/ops/op.h"

#include "common/base/fail.h"
#include "common/base/op_defaults.h"

namespace seedfeed {

void NoteBox(const Canvas& canvas, const char* name, const Box& box) {
  canvas.trace().Note("{}(top={} left={} height={} width={} of {}x{})", name, box.top, box.left,
                      box.height, box.width, canvas.size().height, canvas.size().width);
}

Size ParseSize(const google::protobuf::RepeatedField<int32_t>& size) {
  if (size.empty() || size.size() > 2) {
    Fail("size must be one number or [height, width], not {} numbers", size.size());
  }
  for (const int32_t side : size) {
    if (side < 1 || side > kMaxSide) Fail("size must be from 1 to {}, not {}", kMaxSide, side);
  }
  return {size[0], size[size.size() - 1]};
}

double ParseProbability(double p) {
  if (!(p >= 0 && p <= 1)) Fail("p must be from 0 to 1, not {}", p);
  return p;
}

Range ParseRange(const google::protobuf::Message& spec, const char* field, Range allowed) {
  return ParseRange(ListOrDefault(spec, field), field, allowed);
}

Range ParseRange(std::span<const double> range, const char* name, Range allowed) {
  if (range.size() != 2) Fail("{} must be two numbers, not {}", name, range.size());
  if (!(allowed.low <= range[0] && range[0] <= range[1] && range[1] <= allowed.high)) {
    Fail("{} must be [low, high] within {} to {}, not [{}, {}]", name, allowed.low, allowed.high,
         range[0], range[1]);
  }
  return {range[0], range[1]};
}

Fill::Fill(const google::protobuf::Message& spec) {
  const std::vector<double> levels = ListOrDefault(spec, "fill");
  given_ = static_cast<int>(levels.size());
  for (const double level : levels) {
    if (level < 0 || level > 255) Fail("fill must be from 0 to 255, not {}", level);
  }
  for (int c = 0; c < kMaxChannels && given_ > 0; ++c) {
    levels_[c] = static_cast<uint8_t>(levels[c % given_]);
  }
}

void Fill::Check(const Output& output) const {
  if (given_ > 1 && given_ != output.channels) {
    Fail("fill has {} levels, but the images have {} channels", given_, output.channels);
  }
}

void RequireUnblended(const Output& output) {
  if (output.blended) Fail("it cannot follow MixUp or CutMix, which work on the finished batch");
}

void RequireLevels(const Output& output) {
  RequireUnblended(output);
  if (output.floating()) {
    Fail("it works on 8-bit pixels; move it before Normalize, ToTensor and ToDtype");
  }
}

void RequireGreyOrRgb(const Output& output) {
  RequireLevels(output);
  if (output.channels != 1 && output.channels != 3) {
    Fail("it needs images of 1 or 3 channels, not {}", output.channels);
  }
}

}  // namespace seedfeed
