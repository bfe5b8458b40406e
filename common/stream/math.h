// Replacements for libm's functions, whose last bit differs between CPUs. These use only operations
// that IEEE 754 defines exactly, in a fixed order. They are accurate to a few units in the last
// place.
#pragma once

#include <cmath>

namespace seedfeed {

inline constexpr double kLn2 = 0.6931471805599453;

// Rounds to the nearest whole number, and halves to even, as Python's round does.
inline double Round(double x) { return std::nearbyint(x); }

// Requires |x| < 745.
inline double Exp(double x) {
  const double k = Round(x / kLn2);
  const double r = x - k * kLn2;
  double sum = 1;
  for (int n = 14; n >= 1; --n) sum = 1 + sum * r / n;
  return std::ldexp(sum, static_cast<int>(k));
}

// Requires a finite x > 0.
inline double Log(double x) {
  int exponent = 0;
  double m = std::frexp(x, &exponent);
  if (m < 0.75) {
    m *= 2;
    --exponent;
  }
  const double s = (m - 1) / (m + 1);
  double sum = 0;
#pragma GCC unroll 12  // The divisions then become constants.
  for (int n = 23; n >= 1; n -= 2) sum = 1.0 / n + sum * (s * s);
  return exponent * kLn2 + 2 * s * sum;
}

// Cos and Sin require |x| < 3.
inline double Cos(double x) {
  double sum = 1;
  for (int n = 28; n >= 2; n -= 2) sum = 1 - sum * (x * x) / (n * (n - 1));
  return sum;
}

inline double Sin(double x) {
  double sum = 1;
  for (int n = 29; n >= 3; n -= 2) sum = 1 - sum * (x * x) / (n * (n - 1));
  return x * sum;
}

}  // namespace seedfeed
