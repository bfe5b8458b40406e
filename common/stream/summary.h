// Makes the summaries that a state carries, and says in words how two of them differ.
#pragma once

#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "proto/state.pb.h"

namespace seedfeed {

proto::WeightsSummary SummarizeWeights(const proto::Sampler::Weighted& spec);

// Each of these returns a phrase for each difference, such as "it had 23 files and has 22".
std::vector<std::string> Differences(const proto::DataSummary& was, const proto::DataSummary& is);
std::vector<std::string> Differences(const proto::WeightsSummary& was,
                                     const proto::WeightsSummary& is);

// Returns whether both have a sample of the bytes, and the samples differ.
bool ContentsDiffer(const proto::DataSummary& was, const proto::DataSummary& is);

}  // namespace seedfeed
