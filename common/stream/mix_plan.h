// Records a named Mix in a state, and decides whether another Mix may go on from that state.
#pragma once

#include <string>

#include "proto/control.pb.h"

namespace seedfeed {

proto::MixPlan DescribeMix(const proto::Mix& mix, const proto::Catalog& catalog);

// Throws unless `is` would have given the same samples as `was` up to a position of an epoch.
// Returns a warning, or an empty string.
std::string CheckSamePast(const proto::MixPlan& was, const proto::MixPlan& is, uint64_t epoch,
                          uint64_t position);

}  // namespace seedfeed
