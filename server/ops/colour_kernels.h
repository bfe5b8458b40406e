// The vector loops of the colour ops, a row at a time. They may read Arena::kSlack past a row's
// end, and write nothing past it. Every target gives the same bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace seedfeed {

// row = base + factor * (row - base), clamped and cut to a whole number.
void InterpolateRow(uint8_t* row, const uint8_t* base, size_t bytes, float factor);

// Each RGB pixel's luma, in all three channels. `out` may be `in`.
void GreyRow(const uint8_t* in, size_t pixels, uint8_t* out);

// Turns each RGB pixel's hue by `turn` of a circle, from -0.5 to 0.5.
void TurnHueRow(uint8_t* row, size_t pixels, float turn);

// The mean of each level, five times, and its eight neighbours.
void SmoothRow(const uint8_t* in, ptrdiff_t stride, int channels, size_t bytes, uint8_t* out);

}  // namespace seedfeed
