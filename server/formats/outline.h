// An object's outline, from which its mask is drawn. It is a series of 32-bit words:
//
//   | kPolygon | n | n coordinates: x, y, x, y, ... in fifths of a pixel |
//   | kRuns    | n | n lengths of runs, down the columns, that start with the background |
//
// The mask is the union of these parts. Its pixels are those that pycocotools gives.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "server/image/image.h"

namespace seedfeed {

enum OutlinePart : int32_t { kPolygon, kRuns };

// Converts a polygon's coordinate to a word. Throws if it is not a number within 10^8 of 0.
int32_t PolygonWord(double coordinate);

// Appends the lengths that COCO's compressed text holds. Throws if the text is damaged.
void AppendPackedRuns(std::string_view text, std::vector<int32_t>& words);

// Throws BadSample unless the outline is whole and its runs cover an image of this size exactly.
void CheckOutline(std::span<const int32_t> outline, Size size);

// Returns a mask of one channel, with 1 for the object. Throws as CheckOutline does.
Image DrawOutline(std::span<const int32_t> outline, Size size, Arena& arena);

}  // namespace seedfeed
