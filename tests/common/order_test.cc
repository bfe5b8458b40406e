#include "common/stream/order.h"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "common/stream/math.h"
#include "common/stream/plan.h"
#include "proto/job.pb.h"

namespace seedfeed {
namespace {

using Words = std::array<uint64_t, 4>;

Permutation Shuffled(uint64_t size, uint64_t seed, uint64_t epoch = 0) {
  return {size, Draws({.seed = seed, .epoch = epoch}, Purpose(kOrderKind))};
}

// Tests whether counts are uniform: their chi-square statistic must be within five standard
// deviations of its mean.
::testing::AssertionResult Uniform(const std::vector<int>& counts, double freedom) {
  const double expected = std::accumulate(counts.begin(), counts.end(), 0.0) / std::ssize(counts);
  double chi = 0;
  for (const int count : counts) chi += (count - expected) * (count - expected) / expected;
  if (chi < freedom + 5 * std::sqrt(2 * freedom) + 5) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "chi-square " << chi << " on " << freedom;
}

// The known-answer vectors that Random123 publishes.
TEST(Philox, MatchesItsPublishedVectors) {
  constexpr uint64_t kOnes = ~uint64_t{0};
  EXPECT_EQ(Philox({}, {}), (Words{0x16554d9eca36314c, 0xdb20fe9d672d0fdc, 0xd7e772cee186176b,
                                   0x7e68b68aec7ba23b}));
  EXPECT_EQ(
      Philox({kOnes, kOnes, kOnes, kOnes}, {kOnes, kOnes}),
      (Words{0x87b092c3013fe90b, 0x438c3c67be8d0224, 0x9cc7d7c69cd777b6, 0xa09caebf594f0ba0}));
  EXPECT_EQ(
      Philox({0x243f6a8885a308d3, 0x13198a2e03707344, 0xa4093822299f31d0, 0x082efa98ec4e6c89},
             {0x452821e638d01377, 0xbe5466cf34e90c6c}),
      (Words{0xa528f45403e61d95, 0x38c72dbd566e9788, 0xa5a1610e72fd18b5, 0x57bd43b5e52b7fe6}));
}

TEST(Math, ExpAndLogAgreeWithLibm) {
  for (int i = -1500; i <= 1500; ++i) {
    const double x = i / 99.0;
    EXPECT_NEAR(Exp(x) / std::exp(x), 1, 1e-14);
    EXPECT_NEAR(Log(std::exp(x)), x, 1e-14);
  }
}

TEST(Order, IsAPermutationAtEverySize) {
  std::vector<uint64_t> sizes(1100);
  std::iota(sizes.begin(), sizes.end(), 1);
  for (uint64_t power = 2048; power <= 1 << 20; power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, power + 1});
  }
  for (const uint64_t size : sizes) {
    const Permutation order = Shuffled(size, size);
    std::vector<bool> seen(size);
    for (uint64_t position = 0; position < size; ++position) seen.at(order(position)) = true;
    ASSERT_EQ(std::count(seen.begin(), seen.end(), true), size);
  }
}

TEST(Order, IsUniformOverAllOrdersOfATinyDataset) {
  for (int size = 2, orders = 2; size <= 6; orders *= ++size) {
    std::map<uint64_t, int> seen;
    for (int epoch = 0; epoch < 100 * orders + 2000; ++epoch) {
      const Permutation order = Shuffled(size, 7, epoch);
      uint64_t code = 0;
      for (int position = 0; position < size; ++position) code = code * 8 + order(position);
      ++seen[code];
    }
    std::vector<int> counts;
    counts.reserve(seen.size());
    for (const auto& [code, count] : seen) counts.push_back(count);
    ASSERT_EQ(counts.size(), orders);
    EXPECT_TRUE(Uniform(counts, orders - 1)) << size;
  }
}

TEST(Order, PlacesAndGapsAreUniformInTheSmallestNetwork) {
  constexpr uint64_t kSize = 1025;
  std::vector<int> places(kSize);
  std::vector<int> gaps(kSize - 1);
  std::vector<int> far_gaps(kSize - 1);
  for (int seed = 0; seed < 200'000; ++seed) {
    const Permutation order = Shuffled(kSize, seed);
    ++places[order(0)];
    ++gaps[(order(1) + kSize - order(0)) % kSize - 1];
    ++far_gaps[(order(32) + kSize - order(0)) % kSize - 1];
  }
  EXPECT_TRUE(Uniform(places, kSize - 1));
  EXPECT_TRUE(Uniform(gaps, kSize - 2));
  EXPECT_TRUE(Uniform(far_gaps, kSize - 2));
}

TEST(Order, ReachesTheLargestDatasetAndTellsSeedFromEpoch) {
  std::set<uint64_t> seen;
  for (uint64_t back = 1; back <= 1000; ++back) {
    seen.insert(Shuffled(kMaxSamples, 0, 1)(kMaxSamples - back));
    seen.insert(Shuffled(kMaxSamples, 1, 0)(kMaxSamples - back));
  }
  EXPECT_EQ(seen.size(), 2000);
  EXPECT_LT(*seen.rbegin(), kMaxSamples);
}

void CheckPlan(uint64_t samples, uint32_t batch, uint32_t world, bool drop_last) {
  proto::Job job;
  job.set_batch_size(batch);
  job.set_world_size(world);
  job.set_drop_last(drop_last);
  std::vector<int> covered(samples);
  std::set<std::vector<size_t>> shapes;
  for (uint32_t rank = 0; rank < world; ++rank) {
    job.set_rank(rank);
    Plan plan(job, samples);
    std::vector<size_t> shape;
    uint64_t position = 0;
    for (std::vector<Sample> rows; plan.HasStep(position); position = plan.After(position)) {
      plan.Deal({.position = position}, rows);
      shape.push_back(rows.size());
      for (uint32_t row = 0; row < rows.size(); ++row) {
        const bool valid = row < plan.ValidRows(position);
        ASSERT_EQ(rows[row].index, valid ? position + uint64_t{row} * world + rank : samples - 1);
        ASSERT_TRUE(valid || world > 1);
        covered[rows[row].index] += valid ? 1 : 0;
      }
    }
    ASSERT_EQ(shape.size(), plan.steps());
    ASSERT_EQ(position, shape.empty() ? 0 : samples);
    shapes.insert(shape);
  }
  ASSERT_EQ(shapes.size(), 1) << "the ranks take different steps";
  const uint64_t kept = drop_last ? samples - samples % (uint64_t{batch} * world) : samples;
  for (uint64_t index = 0; index < samples; ++index) ASSERT_EQ(covered[index], index < kept);
}

TEST(Plan, RanksTakeTheSameStepsAndValidRowsCoverTheEpochOnce) {
  for (uint64_t samples = 0; samples < 40; ++samples) {
    for (uint32_t shape = 0; shape < 60; ++shape) {
      CheckPlan(samples, 1 + shape % 6, 1 + shape / 6 % 5, shape >= 30);
    }
  }
}

}  // namespace
}  // namespace seedfeed
