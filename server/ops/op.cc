#include "server/ops/op.h"

#include <algorithm>
#include <numeric>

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

double ParseNumber(double value, const char* name, Range allowed) {
  if (!(value >= allowed.low && value <= allowed.high)) {
    Fail("{} must be from {} to {}, not {}", name, allowed.low, allowed.high, value);
  }
  return value;
}

double ParseProbability(double p) { return ParseNumber(p, "p", {0, 1}); }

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
    border_.levels[c] = static_cast<uint8_t>(levels[c % given_]);
  }
  const std::vector<double> for_masks = ListOrDefault(spec, "mask_fill");
  if (for_masks.size() > 1) Fail("a mask's fill must be one number, not {}", for_masks.size());
  const double shared = given_ == 1 ? levels[0] : 0;
  border_.mask_value =
      for_masks.empty() ? shared : ParseNumber(for_masks[0], "a mask's fill", {-1e18, 1e18});

  const auto* field = spec.GetDescriptor()->FindFieldByName("padding_mode");
  if (field == nullptr) return;
  const std::string mode = spec.GetReflection()->GetString(spec, field);
  constexpr std::array kNames{"constant", "edge", "reflect", "symmetric"};
  const auto* name = std::ranges::find(kNames, mode);
  if (name == kNames.end()) {
    Fail("padding_mode must be 'constant', 'edge', 'reflect' or 'symmetric', not '{}'", mode);
  }
  border_.mode = static_cast<PadMode>(name - kNames.begin());
}

void Fill::Check(const Output& output) const {
  if (given_ > 1 && given_ != output.channels) {
    Fail("fill has {} levels, but the images have {} channels", given_, output.channels);
  }
  if (output.has_boxes && border_.mode != PadMode::kConstant) {
    Fail("with boxes, padding_mode must be 'constant': any other would copy objects but not boxes");
  }
}

std::span<size_t> DrawOrder(size_t count, Draws& draws, Arena& arena) {
  const std::span<size_t> order = arena.Make<size_t>(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[draws.Below(i)]);
  return order;
}

void RequireBoxes(const Output& output) {
  RequireUnblended(output);
  if (!output.has_boxes) Fail("it needs a source that has boxes");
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
