// Draws that take a varying number of words (docs/stream.md, "Draws").
#pragma once

#include <utility>

#include "common/stream/random.h"

namespace seedfeed {

// Two independent standard normal values.
std::pair<double, double> NormalPair(Draws& draws);

// From the symmetric beta distribution. `alpha` must be positive.
double Beta(double alpha, Draws& draws);

}  // namespace seedfeed
