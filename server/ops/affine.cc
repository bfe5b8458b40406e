// RandomRotation, RandomAffine and RandomPerspective.
#include <algorithm>
#include <cmath>

#include "common/base/fail.h"
#include "common/base/op_defaults.h"
#include "common/stream/math.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

using Reals = google::protobuf::RepeatedField<double>;

constexpr Range kAnyAngle{-1e6, 1e6};

// One number is the spread on either side of 0.
Range ParseAngles(std::span<const double> given, const char* name) {
  if (given.size() == 1) return ParseRange(std::array{-given[0], given[0]}, name, kAnyAngle);
  return ParseRange(given, name, kAnyAngle);
}

// The point around which an image turns. It is the image's centre unless one is given.
class Pivot {
 public:
  explicit Pivot(const Reals& given) : given_(given) {
    if (!given.empty() && given.size() != 2)
      Fail("center must be [x, y], not {} numbers", given.size());
    for (const double at : given) ParseNumber(at, "center", {-kMaxSide, kMaxSide});
  }

  std::pair<double, double> In(Size size) const {
    return given_.empty() ? std::pair(size.width / 2.0, size.height / 2.0)
                          : std::pair(given_[0], given_[1]);
  }
  bool given() const { return !given_.empty(); }

 private:
  Reals given_;
};

class RandomRotation : public Warping {
 public:
  explicit RandomRotation(const proto::RandomRotation& spec)
      : Warping(spec),
        degrees_(ParseAngles(ListOrDefault(spec, "degrees"), "degrees")),
        expand_(spec.expand()),
        pivot_(spec.center()) {}

  void Describe(Output& output) override {
    Warping::Describe(output);
    if (!expand_) return;
    output.size = Expanded(output.size, degrees_.high);
    if (degrees_.low != degrees_.high) output.sizing = Sizing::kDrawn;
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const double degrees = degrees_.Draw(draws);
    canvas.trace().Note("rotate(degrees={:.6g})", degrees);
    const Size in = canvas.size();
    const Size out = expand_ ? Expanded(in, degrees) : in;
    Projection m = Turn(in, degrees);
    const double x = (in.width - out.width) / 2.0;
    const double y = (in.height - out.height) / 2.0;
    m[2] += m[0] * x + m[1] * y;
    m[5] += m[3] * x + m[4] * y;
    canvas.Warp(m, out, kernel(), border());
  }

 private:
  Projection Turn(Size in, double degrees) const {
    const auto [x, y] = pivot_.In(in);
    return Rotation(degrees, x, y);
  }

  // Returns the size that Pillow gives a turned image.
  Size Expanded(Size in, double degrees) const {
    const Projection m = Turn(in, degrees);
    if (m[0] == 0 && !pivot_.given()) return {in.width, in.height};
    const auto extent = [&](double along_x, double along_y, double start) {
      const double x = along_x * in.width;
      const double y = along_y * in.height;
      return static_cast<int>(std::ceil(start + std::max(x, 0.0) + std::max(y, 0.0)) -
                              std::floor(start + std::min(x, 0.0) + std::min(y, 0.0)));
    };
    return {extent(m[3], m[4], m[5]), extent(m[0], m[1], m[2])};
  }

  Range degrees_;
  bool expand_;
  Pivot pivot_;
};

class RandomAffine : public Warping {
 public:
  explicit RandomAffine(const proto::RandomAffine& spec)
      : Warping(spec),
        degrees_(ParseAngles(ListOrDefault(spec, "degrees"), "degrees")),
        pivot_(spec.center()) {
    if (!spec.translate().empty()) {
      if (spec.translate_size() != 2) Fail("translate must be two numbers");
      for (int i = 0; i < 2; ++i) shift_[i] = ParseNumber(spec.translate(i), "translate", {0, 1});
    }
    if (!spec.scale().empty()) scale_ = ParseRange(spec, "scale", {1e-6, 1e6});
    const std::vector<double> given = ListOrDefault(spec, "shear");
    const std::span shear(given);
    if (!shear.empty()) shear_x_ = ParseAngles(shear.size() == 4 ? shear.first(2) : shear, "shear");
    if (shear.size() == 4) shear_y_ = ParseAngles(shear.last(2), "shear");
  }

  void Apply(Canvas& canvas, Draws& draws) const override {
    const Size size = canvas.size();
    const double degrees = degrees_.Draw(draws);
    const double shift_x = Round(draws.Uniform(-1, 1) * (shift_[0] * size.width));
    const double shift_y = Round(draws.Uniform(-1, 1) * (shift_[1] * size.height));
    const double scale = scale_.Draw(draws);
    const double shear_x = shear_x_.Draw(draws);
    const double shear_y = shear_y_.Draw(draws);
    canvas.trace().Note("affine(degrees={:.6g} translate={},{} scale={:.6g} shear={:.6g},{:.6g})",
                        degrees, shift_x + 0.0, shift_y + 0.0, scale, shear_x, shear_y);

    // (a b; c d) shears along y, then along x, and then turns clockwise. Its determinant is 1.
    const auto [cos_turn, sin_turn] = CosAndSin(degrees);
    const auto [cos_x, sin_x] = CosAndSin(shear_x);
    const auto [cos_rest, sin_rest] = CosAndSin(degrees - shear_y);
    const double a = cos_rest / CosAndSin(shear_y).first;
    const double c = sin_rest / CosAndSin(shear_y).first;
    const double b = -(a * (sin_x / cos_x) + sin_turn);
    const double d = cos_turn - c * (sin_x / cos_x);
    const auto [x, y] = pivot_.In(size);
    Projection m{d / scale, -b / scale, 0, -c / scale, a / scale, 0};
    m[2] = x - m[0] * (x + shift_x) - m[1] * (y + shift_y);
    m[5] = y - m[3] * (x + shift_x) - m[4] * (y + shift_y);
    canvas.Warp(m, size, kernel(), border());
  }

 private:
  Range degrees_;
  std::array<double, 2> shift_{};
  Range scale_{1, 1};
  Range shear_x_{};
  Range shear_y_{};
  Pivot pivot_;
};

class RandomPerspective : public Warping {
 public:
  explicit RandomPerspective(const proto::RandomPerspective& spec)
      : Warping(spec),
        distortion_(ParseNumber(spec.distortion_scale(), "distortion_scale", {0, 1})),
        p_(ParseProbability(spec.p())) {}

  void Apply(Canvas& canvas, Draws& draws) const override {
    if (draws.Unit() >= p_) return;
    const Size size = canvas.size();
    const auto place = [&](int side, bool far) {
      const int half = side / 2;
      const int inwards = draws.UpTo(static_cast<int>(distortion_ * half));
      return static_cast<double>(far ? side - 1 - inwards : inwards);
    };
    // These are where the corners go, clockwise from the top left.
    std::array<double, 4> x{};
    std::array<double, 4> y{};
    for (size_t i = 0; i < 4; ++i) {
      x[i] = place(size.width, i == 1 || i == 2);
      y[i] = place(size.height, i >= 2);
    }
    canvas.trace().Note("perspective(corners={},{} {},{} {},{} {},{})", x[0], y[0], x[1], y[1],
                        x[2], y[2], x[3], y[3]);

    // This is Heckbert's map from the unit square to a quadrilateral, with the square stretched to
    // the image.
    const double skew_x = x[0] - x[1] + x[2] - x[3];
    const double skew_y = y[0] - y[1] + y[2] - y[3];
    const double area = (x[1] - x[2]) * (y[3] - y[2]) - (x[3] - x[2]) * (y[1] - y[2]);
    const double g = (skew_x * (y[3] - y[2]) - (x[3] - x[2]) * skew_y) / area;
    const double h = ((x[1] - x[2]) * skew_y - skew_x * (y[1] - y[2])) / area;
    const double across = size.width - 1;
    const double down = size.height - 1;
    const Projection map =
        Inverse({(x[1] - x[0] + g * x[1]) / across, (x[3] - x[0] + h * x[3]) / down, x[0],
                 (y[1] - y[0] + g * y[1]) / across, (y[3] - y[0] + h * y[3]) / down, y[0],
                 g / across, h / down});
    // Three corners in one line leave no map, and the image then stays as it is.
    if (std::ranges::all_of(map, [](double it) { return std::isfinite(it); })) {
      canvas.Warp(map, size, kernel(), border());
    }
  }

 private:
  double distortion_;
  double p_;
};

SEEDFEED_REGISTER_OP(random_rotation, RandomRotation);
SEEDFEED_REGISTER_OP(random_affine, RandomAffine);
SEEDFEED_REGISTER_OP(random_perspective, RandomPerspective);

}  // namespace
}  // namespace seedfeed
