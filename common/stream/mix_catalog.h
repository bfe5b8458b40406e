// Builds a Mix's catalog from those of its sources. The daemon does so for a job file, and the
// Python client for sources that it has already had scanned.
#pragma once

#include "proto/control.pb.h"

namespace seedfeed {

// Throws if the Mix is empty, has a transform or holds a Mix.
void CheckMix(const proto::Source& spec);

// Adds the next source. Throws if its classes contradict those before it.
void AddToMix(proto::Catalog part, proto::Catalog& catalog);

// Throws if the weights or the length are invalid.
void FinishMix(const proto::Mix& mix, proto::Catalog& catalog);

}  // namespace seedfeed
