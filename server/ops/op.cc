#include "server/ops/op.h"

#include "common/base/fail.h"

namespace seedfeed {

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

Range ParseRange(const char* name, const google::protobuf::RepeatedField<double>& range,
                 Range fallback, Range allowed) {
  if (range.empty()) return fallback;
  if (range.size() != 2) Fail("{} must be two numbers, not {}", name, range.size());
  if (!(allowed.low <= range[0] && range[0] <= range[1] && range[1] <= allowed.high)) {
    Fail("{} must be [low, high] within {} to {}, not [{}, {}]", name, allowed.low, allowed.high,
         range[0], range[1]);
  }
  return {range[0], range[1]};
}

void RequireLevels(const Output& output) {
  if (output.dtype != DType::kUint8) Fail("it works on 8-bit pixels; move it before Normalize");
}

}  // namespace seedfeed
