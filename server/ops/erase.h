#pragma once

#include "server/ops/canvas.h"

namespace seedfeed {

// Carries out the canvas's erasures on the floats that WriteOutput made of it.
void EraseFloats(const Canvas& canvas, const Output& output, float* values);

}  // namespace seedfeed
