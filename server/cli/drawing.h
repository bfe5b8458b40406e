// Draws the parts of the picture that `seedfeed preview` writes. Every image here is RGB.
#pragma once

#include "common/ipc/fields.h"
#include "server/ops/output.h"

namespace seedfeed {

// The height of a strip that holds one line of digits.
inline constexpr int kCaption = 14;

// Draws digits and dots in black. What does not fit the strip is left out.
void DrawDigits(std::string_view text, const Image& strip);

// Draws an image that a pipeline wrote as uint8 or float32, with any normalisation undone.
void DrawPixels(const std::byte* values, Output output, const Image& tile);

// Tints each pixel by its value in `mask`, unless that is 0. With `colour`, all get that number's
// tint.
void DrawMask(const std::byte* mask, DType dtype, std::optional<int64_t> colour, const Image& tile);

// Outlines a box (x1, y1, x2, y2), and writes its label in its corner.
void DrawBox(const float* box, int64_t colour, std::string_view label, const Image& tile);

}  // namespace seedfeed
