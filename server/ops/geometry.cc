#include "server/ops/geometry.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/stream/math.h"

namespace seedfeed {
namespace {

// A coordinate that is not a number becomes 0.
float CutTo(double at, int size) {
  return at > 0 ? static_cast<float>(std::min<double>(at, size)) : 0;
}

Object CutObject(double left, double top, double right, double bottom, Size size, uint32_t number) {
  return {CutTo(left, size.width), CutTo(top, size.height), CutTo(right, size.width),
          CutTo(bottom, size.height), number};
}

Object WarpedObject(const Object& it, const Move& move) {
  const Projection m = Inverse(move.map);
  std::array<double, 4> xs{};
  std::array<double, 4> ys{};
  for (size_t corner = 0; corner < 4; ++corner) {
    const double x = corner % 2 == 0 ? it.left : it.right;
    const double y = corner / 2 == 0 ? it.top : it.bottom;
    const double depth = m[6] * x + m[7] * y + 1;
    xs[corner] = (m[0] * x + m[1] * y + m[2]) / depth;
    ys[corner] = (m[3] * x + m[4] * y + m[5]) / depth;
  }
  return CutObject(std::ranges::min(xs), std::ranges::min(ys), std::ranges::max(xs),
                   std::ranges::max(ys), move.to.size(), it.number);
}

}  // namespace

Projection Inverse(const Projection& map) {
  const auto [a, b, c, d, e, f, g, h] = map;
  const double scale = a * e - b * d;
  return {(e - f * h) / scale,     (c * h - b) / scale,    (b * f - c * e) / scale,
          (f * g - d) / scale,     (a - c * g) / scale,    (c * d - a * f) / scale,
          (d * h - e * g) / scale, (b * g - a * h) / scale};
}

std::pair<double, double> CosAndSin(double degrees) {
  const double quarters = Round(degrees / 90);
  const double rest = (degrees - 90 * quarters) * (std::numbers::pi / 180);
  double c = Cos(rest);
  double s = Sin(rest);
  for (int64_t turn = static_cast<int64_t>(quarters) & 3; turn > 0; --turn) {
    c = -std::exchange(s, c);
  }
  return {c, s};
}

Projection Rotation(double degrees, double x, double y) {
  const auto [c, s] = CosAndSin(degrees);
  return {c, -s, x - c * x + s * y, s, c, y - s * x - c * y};
}

int Inside(int at, int size, PadMode mode) {
  if (at >= 0 && at < size) return at;
  if (mode == PadMode::kConstant) return -1;
  if (mode == PadMode::kEdge || size == 1) return std::clamp(at, 0, size - 1);
  const int period = mode == PadMode::kReflect ? 2 * size - 2 : 2 * size;
  const int phase = (at % period + period) % period;
  return phase < size ? phase : period - phase - (mode == PadMode::kReflect ? 0 : 1);
}

Object Moved(const Object& it, const Move& move) {
  const auto width = static_cast<float>(move.from.width);
  const auto height = static_cast<float>(move.from.height);
  switch (move.kind) {
    case Move::kWindow: {
      const double x = move.to.left;
      const double y = move.to.top;
      return CutObject(it.left - x, it.top - y, it.right - x, it.bottom - y, move.to.size(),
                       it.number);
    }
    case Move::kResize:
    case Move::kCentredResize: {
      // Each edge is cut to the image, so that rounding cannot push a box past it.
      const double x = 1.0 * move.to.width / move.from.width;
      const double y = 1.0 * move.to.height / move.from.height;
      return CutObject(it.left * x, it.top * y, it.right * x, it.bottom * y, move.to.size(),
                       it.number);
    }
    case Move::kFlipAcross:
      return {width - it.right, it.top, width - it.left, it.bottom, it.number};
    case Move::kFlipDown:
      return {it.left, height - it.bottom, it.right, height - it.top, it.number};
    case Move::kWarp:
      break;
  }
  return WarpedObject(it, move);
}

}  // namespace seedfeed
