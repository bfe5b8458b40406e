#include "common/stream/distributions.h"

#include <algorithm>

#include "common/stream/math.h"

namespace seedfeed {
namespace {

// Returns the logarithm of a gamma variate, by Marsaglia and Tsang's method. The variate itself
// would underflow for a small shape.
double LogGamma(double shape, Draws& draws) {
  const double d = shape + 1 - 1.0 / 3;
  for (;;) {
    const double x = NormalPair(draws).first;
    const double root = 1 + x / std::sqrt(9 * d);
    const double v = root * root * root;
    if (v <= 0) continue;
    if (Log(1 - draws.Unit()) < x * x / 2 + d - d * v + d * Log(v)) {
      return Log(d * v) + Log(1 - draws.Unit()) / shape;
    }
  }
}

}  // namespace

// This is the polar method. The two halves of one word give its two uniform values.
std::pair<double, double> NormalPair(Draws& draws) {
  for (;;) {
    const uint64_t word = draws.Word();
    const double u = (static_cast<uint32_t>(word) + 0.5) * 0x1p-31 - 1;
    const double v = (static_cast<uint32_t>(word >> 32) + 0.5) * 0x1p-31 - 1;
    const double s = u * u + v * v;
    if (s >= 1) continue;
    const double factor = std::sqrt(std::max(-2 * Log(s), 0.0) / s);
    return {u * factor, v * factor};
  }
}

double Beta(double alpha, Draws& draws) {
  const double first = LogGamma(alpha, draws);
  return 1 / (1 + Exp(std::clamp(LogGamma(alpha, draws) - first, -700.0, 700.0)));
}

}  // namespace seedfeed
