// The single changes from which the automatic augmentations are made.
#pragma once

#include <string_view>

#include "server/ops/canvas.h"

namespace seedfeed {

// RandAugment draws one of the first fourteen by its number, so their order is part of the stream.
// clang-format off
enum class Change {
  kIdentity, kShearX, kShearY, kTranslateX, kTranslateY, kRotate, kBrightness, kColor, kContrast,
  kSharpness, kPosterize, kSolarize, kAutoContrast, kEqualize, kInvert, kSolarizeAdd,
};
// clang-format on

// Returns torchvision's or timm's name for the change, such as "ShearX".
const char* NameOf(Change change);

// Makes one change to a canvas of one or three channels. `amount` is a slope, pixels, degrees, a
// factor, bits or a level, as suits the change. `kernel` and `border` serve the geometric ones.
void MakeChange(Change change, double amount, Canvas& canvas,
                Filter::Kernel kernel = Filter::kNearest, const Border& border = {});

}  // namespace seedfeed
