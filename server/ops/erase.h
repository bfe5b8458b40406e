#pragma once

#include "server/ops/canvas.h"

namespace seedfeed {

// Applies the canvas's erasures to `values`, the floats that WriteOutput made from its pixels.
void EraseFloats(const Canvas& canvas, const Output& output, float* values);

}  // namespace seedfeed
