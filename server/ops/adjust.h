// Colour adjustments. They work in place on images of one or three channels, with Pillow's
// arithmetic.
#pragma once

#include "server/image/image.h"

namespace seedfeed {

// A factor of 1 changes nothing.
void AdjustBrightness(const Image& image, double factor, Arena& arena);
void AdjustContrast(const Image& image, double factor, Arena& arena);
void AdjustSaturation(const Image& image, double factor, Arena& arena);
void AdjustSharpness(const Image& image, double factor, Arena& arena);

void TurnHue(const Image& image, double turn);
void MakeGrey(const Image& image);

void Posterize(const Image& image, int bits);
void Solarize(const Image& image, double threshold);
void AutoContrast(const Image& image);
void Equalize(const Image& image);

}  // namespace seedfeed
