#include "server/coordinator/read_ahead.h"

#include <gtest/gtest.h>

namespace seedfeed {
namespace {

TEST(ReadAhead, ATaskListsSamplesOfOneEpochAndSaysWhich) {
  ReadAhead queue;
  queue.Add(4, std::vector<Sample>{{0}, {1}, {2}});
  queue.Add(9, std::vector<Sample>{{3}});
  queue.Add(5, std::vector<Sample>{{4}, {5}, {6}});
  using Listed = std::pair<Further, std::vector<uint64_t>>;
  const auto take = [&](uint64_t epoch, uint32_t rows) {
    std::vector<Sample> samples;
    Listed listed{queue.Take(epoch, rows, samples), {}};
    for (const Sample& sample : samples) listed.second.push_back(sample.index);
    return listed;
  };
  EXPECT_EQ(take(4, 1), Listed(Further::kOfThisEpoch, {0, 1}));
  EXPECT_EQ(take(4, 8), Listed(Further::kOfThisEpoch, {2}));
  EXPECT_EQ(take(4, 1), Listed(Further::kOfNextEpoch, {4, 5}));
  EXPECT_EQ(take(5, 1), Listed(Further::kOfThisEpoch, {6}));
}

}  // namespace
}  // namespace seedfeed
