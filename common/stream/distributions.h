// Distributions that consume a varying number of random words (docs/stream.md, "Draws").
#pragma once

#include <utility>

#include "common/stream/random.h"

namespace seedfeed {

// Returns two independent standard normal values.
std::pair<double, double> NormalPair(Draws& draws);

// Draws from the distribution Beta(alpha, alpha). `alpha` must be positive.
double Beta(double alpha, Draws& draws);

}  // namespace seedfeed
