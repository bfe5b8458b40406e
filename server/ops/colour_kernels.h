// The vectorised loops of the colour ops, each for one row. They may read up to Arena::kSlack bytes
// past the row's end, but never write past it. Every Highway target gives the same bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace seedfeed {

// Computes row = base + factor * (row - base), clamped to 0..255 and rounded down.
void InterpolateRow(uint8_t* row, const uint8_t* base, size_t bytes, float factor);

// Writes each RGB pixel's luma to all three channels. `out` may be `in`.
void GreyRow(const uint8_t* in, size_t pixels, uint8_t* out);

// Turns each RGB pixel's hue by `turn` of a circle, from -0.5 to 0.5.
void TurnHueRow(uint8_t* row, size_t pixels, float turn);

// Writes the weighted mean of each level and its eight neighbours. The level itself has weight 5.
void SmoothRow(const uint8_t* in, ptrdiff_t stride, int channels, size_t bytes, uint8_t* out);

}  // namespace seedfeed
