#pragma once

#include <optional>
#include <vector>

#include "common/stream/order.h"
#include "proto/job.pb.h"

namespace seedfeed {

// An order of whole batches, each of samples of similar length (docs/stream.md, "Orders"). A
// position is one batch, and At gives that batch's number as its index.
//
// The samples are sorted by length once and cut into buckets of a few batches. Each epoch shuffles
// every bucket and then the batches, so the number of batches never changes.
class BucketOrder : public Order {
 public:
  // Throws unless there is a length for each of `samples`, and each fits a batch by itself.
  BucketOrder(const proto::Sampler::Buckets& spec, uint64_t samples);

  uint64_t length() const override { return batches_; }
  Sample At(uint64_t seed, uint64_t epoch, uint64_t position) override;

  // Replaces `samples` with those of the batch at a position.
  void List(uint64_t seed, uint64_t epoch, uint64_t position, std::vector<Sample>& samples);

 private:
  struct Bucket {
    uint64_t first_batch;
    uint64_t first;  // Its first place in sorted_.
    uint64_t size;
    uint64_t batch_size;
  };

  std::vector<uint64_t> sorted_;  // The indices, with the longest sample first.
  std::vector<Bucket> buckets_;
  uint64_t batches_ = 0;
  std::optional<std::pair<uint64_t, uint64_t>> keyed_for_;
  std::optional<Permutation> order_;
};

}  // namespace seedfeed
