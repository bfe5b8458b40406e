#include "common/stream/buckets.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "common/base/fail.h"
#include "common/base/job.h"

namespace seedfeed {
namespace {

// A bucket takes the samples that are at least this share of its longest.
constexpr double kSimilarLength = 0.96875;
// With only one batch in a bucket, every epoch would put the same samples together.
constexpr uint64_t kFewestBatches = 2;

uint64_t MostThatFit(double length, double max_total) {
  if (length * kMaxBatchSize <= max_total) return kMaxBatchSize;
  const double count = std::floor(max_total / length);
  return static_cast<uint64_t>(count * length <= max_total ? count : count - 1);
}

}  // namespace

BucketOrder::BucketOrder(const proto::Sampler::Buckets& spec, uint64_t samples) {
  const std::span<const double> lengths(spec.lengths().data(), spec.lengths().size());
  const double max_total = spec.max_total();
  if (lengths.size() != samples) {
    Fail("Buckets has {} lengths, but the dataset has {} samples", lengths.size(), samples);
  }
  if (!(max_total > 0 && std::isfinite(max_total))) {
    Fail("max_total must be a positive number, not {}", max_total);
  }
  for (uint64_t index = 0; index < samples; ++index) {
    if (!(lengths[index] >= 0)) Fail("sample {} has the length {}", index, lengths[index]);
    if (lengths[index] <= max_total) continue;
    Fail("sample {} has the length {}, which is over max_total ({}); raise that, or leave it out",
         index, lengths[index], max_total);
  }
  sorted_.resize(samples);
  std::iota(sorted_.begin(), sorted_.end(), 0);
  const auto length_of = [&](uint64_t index) { return lengths[index]; };
  std::ranges::stable_sort(sorted_, std::greater(), length_of);
  for (auto next = sorted_.begin(); next != sorted_.end();) {
    const double longest = lengths[*next];
    const uint64_t batch_size = MostThatFit(longest, max_total);
    const uint64_t similar = std::ranges::upper_bound(next, sorted_.end(), longest * kSimilarLength,
                                                      std::greater(), length_of) -
                             next;
    const uint64_t size = std::min<uint64_t>(
        std::max(similar / batch_size, kFewestBatches) * batch_size, sorted_.end() - next);
    buckets_.push_back({batches_, static_cast<uint64_t>(next - sorted_.begin()), size, batch_size});
    batches_ += (size + batch_size - 1) / batch_size;
    next += static_cast<ptrdiff_t>(size);
  }
}

Sample BucketOrder::At(uint64_t seed, uint64_t epoch, uint64_t position) {
  if (keyed_for_ != std::pair(seed, epoch)) {
    order_.emplace(batches_, Draws({.seed = seed, .epoch = epoch}, Purpose(kBucketsKind)));
    keyed_for_ = {seed, epoch};
  }
  return {.index = (*order_)(position)};
}

void BucketOrder::List(uint64_t seed, uint64_t epoch, uint64_t position,
                       std::vector<Sample>& samples) {
  const uint64_t batch = At(seed, epoch, position).index;
  const auto bucket = std::ranges::upper_bound(buckets_, batch, {}, &Bucket::first_batch) - 1;
  const uint64_t number = bucket - buckets_.begin();
  const Permutation shuffled(bucket->size, Draws({seed, epoch, number}, Purpose(kBucketsKind, 1)));
  const uint64_t first = (batch - bucket->first_batch) * bucket->batch_size;
  samples.resize(std::min(bucket->batch_size, bucket->size - first));
  for (uint64_t row = 0; row < samples.size(); ++row) {
    samples[row] = {.index = sorted_[bucket->first + shuffled(first + row)]};
  }
}

}  // namespace seedfeed
