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

// `turn` is a share of the colour circle, from -0.5 to 0.5.
void TurnHue(const Image& image, double turn);
void MakeGrey(const Image& image);

// Keeps the highest `bits` of each level. `bits` must be from 0 to 8.
void Posterize(const Image& image, int bits);
// Inverts the levels at or above `threshold`.
void Solarize(const Image& image, double threshold);
// Adds `amount`, from 0 to 128, to the levels under 128.
void BrightenShadows(const Image& image, int amount);
// Channel c takes the levels of channel `from[c]`. The image must have three channels.
void PermuteChannels(const Image& image, std::span<const size_t> from);
void AutoContrast(const Image& image);
void Equalize(const Image& image);

}  // namespace seedfeed
