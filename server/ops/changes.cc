#include "server/ops/changes.h"

#include <numbers>

#include "common/stream/math.h"
#include "server/ops/adjust.h"

namespace seedfeed {

const char* NameOf(Change change) {
  // clang-format off
  constexpr std::array kNames{
      "Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness", "Color",
      "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize", "Invert",
      "SolarizeAdd"};
  // clang-format on
  return kNames[static_cast<size_t>(change)];
}

void MakeChange(Change change, double amount, Canvas& canvas, Filter::Kernel kernel,
                const Border& border) {
  const Image image = canvas.Pixels();
  Arena& arena = canvas.arena();
  const auto warp = [&](const Projection& map) { canvas.Warp(map, image.size(), kernel, border); };
  switch (change) {
    case Change::kIdentity:
      return;
    case Change::kShearX:
      return warp({1, amount, 0, 0, 1, 0});
    case Change::kShearY:
      return warp({1, 0, 0, amount, 1, 0});
    case Change::kTranslateX:
      return warp({1, 0, -amount, 0, 1, 0});
    case Change::kTranslateY:
      return warp({1, 0, 0, 0, 1, -amount});
    case Change::kRotate: {
      // The stream fixes this arithmetic, whose last bits differ from those of Rotation.
      const double c = Cos(amount * (std::numbers::pi / 180));
      const double s = Sin(amount * (std::numbers::pi / 180));
      const double x = image.width / 2.0;
      const double y = image.height / 2.0;
      return warp({c, -s, x - c * x + s * y, s, c, y - s * x - c * y});
    }
    case Change::kBrightness:
      return AdjustBrightness(image, amount, arena);
    case Change::kColor:
      return AdjustSaturation(image, amount, arena);
    case Change::kContrast:
      return AdjustContrast(image, amount, arena);
    case Change::kSharpness:
      return AdjustSharpness(image, amount, arena);
    case Change::kPosterize:
      return Posterize(image, static_cast<int>(amount));
    case Change::kSolarize:
      return Solarize(image, amount);
    case Change::kAutoContrast:
      return AutoContrast(image);
    case Change::kEqualize:
      return Equalize(image);
    case Change::kInvert:
      return Solarize(image, 0);
    case Change::kSolarizeAdd:
      return BrightenShadows(image, static_cast<int>(amount));
  }
}

}  // namespace seedfeed
