// The policies from "AutoAugment: Learning Augmentation Strategies from Data" (Cubuk et al., 2019).
#pragma once

#include <span>
#include <string_view>

#include "server/ops/changes.h"

namespace seedfeed {

struct PolicyStep {
  Change change;
  int tenths;  // The probability of the change.
  int bin;     // Its magnitude, from 0 to 9.
};

// Returns a policy's 25 pairs of steps, one pair after another. Throws for an unknown name.
std::span<const PolicyStep> PolicyNamed(std::string_view name);

}  // namespace seedfeed
