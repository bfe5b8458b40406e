// From a job and its scanned source to what the daemon is sent.
#pragma once

#include "client/cpp/daemon_client.h"

namespace seedfeed {

// A Python job's, but for its command and its dataset.
OpenRequest MakeOpenRequest(const proto::Job& job, uint64_t samples);

// Throws if the job's subset does not suit the source.
OpenRequest MakeOpenRequest(const proto::Job& job, const Index& index);

// The dataset's length under the job's subset.
uint64_t CountSamples(const proto::Job& job, const Index& index);

Plan MakePlan(const proto::Job& job, const Index& index);

}  // namespace seedfeed
