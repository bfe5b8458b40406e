// The geometric changes that a canvas records, so that masks can follow the image.
#pragma once

#include <array>
#include <cstdint>

#include "server/image/image.h"

namespace seedfeed {

// A map from output to input. The output's point (x, y) shows the input's point
// (m[0] x + m[1] y + m[2], m[3] x + m[4] y + m[5]), divided by m[6] x + m[7] y + 1.
using Projection = std::array<double, 8>;

// Returns the map that undoes `map`. Its numbers are not finite if there is none.
Projection Inverse(const Projection& map);

// Returns the cosine and the sine of an angle. They are exact at multiples of 90 degrees.
std::pair<double, double> CosAndSin(double degrees);

// Returns the map that turns an image anticlockwise around the point (x, y).
Projection Rotation(double degrees, double x, double y);

enum class PadMode { kConstant, kEdge, kReflect, kSymmetric };

// Maps a coordinate to the one in [0, size) whose pixel it takes, or to -1 for the fill colour.
int Inside(int at, int size, PadMode mode);

// One geometric change. A sample's moves form a list in the arena, from the last to the first.
struct Move {
  enum Kind {
    kWindow,
    kResize,  // A mask takes the pixel at each output pixel's corner, as torch's "nearest" does.
    kCentredResize,  // A mask takes the pixel at each output pixel's centre.
    kFlipAcross,
    kFlipDown,
    kWarp,
  };

  Kind kind;
  Size from;
  Box to;           // Only a window has a top and a left.
  double fill = 0;  // The value that a mask gets outside its edges.
  PadMode mode = PadMode::kConstant;
  Projection map = {};
  const Move* earlier = nullptr;
};

// One of a sample's bounding boxes, in pixels.
struct Object {
  float left;
  float top;
  float right;
  float bottom;
  uint32_t number;  // Its place among the sample's stored boxes, which finds its label and mask.
};

// Returns the object as it lies after the move. A window or a warp cuts it to the image.
Object Moved(const Object& object, const Move& move);

}  // namespace seedfeed
