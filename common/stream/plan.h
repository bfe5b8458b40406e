#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "common/stream/order.h"

namespace seedfeed {

namespace proto {
class Job;
class JobStatus;
}  // namespace proto

class BucketOrder;
class MixOrder;

// Returns whether the job's order takes time or memory that grows with the dataset.
bool IsDealtByClient(const proto::Job& job);

// The place in a run at which a step starts.
struct Cursor {
  uint64_t seed = 0;
  uint64_t epoch = 0;
  uint64_t position = 0;

  bool operator==(const Cursor&) const = default;
};

// One rank's share of one step: the samples of one batch, and where they stand in the epoch.
struct Step {
  Cursor at;
  uint64_t number = 0;      // Counted from 0 within the epoch.
  uint64_t after = 0;       // The position once this step has been handed over.
  uint32_t valid_rows = 0;  // The rows from this one on are padding.
  // Empty if whoever makes the batch is to deal the samples from the job's Plan.
  std::vector<Sample> samples = {};
  // If a Python sampler gave indices that are negative or are not numbers, this is a pickle of each
  // row's. The Sample of one that is not a number has the index kNotANumber.
  std::string objects = {};
};

// One rank's share of the `taken` positions of a step.
struct RankShare {
  uint32_t rows() const { return static_cast<uint32_t>((taken + world_size - 1) / world_size); }
  // Returns the number of rows that are not padding. Those rows come first.
  uint32_t valid_rows() const;
  // Returns a row's position, counted from the step's start. Padding repeats the step's last.
  uint64_t Offset(uint64_t row) const {
    return std::min(in_blocks ? rank * rows() + row : row * world_size + rank, taken - 1);
  }

  uint64_t taken;
  uint64_t rank;
  uint64_t world_size;
  bool in_blocks;
};

// Cuts the epochs of a built-in order into steps, and deals each step's samples to the ranks.
//
// The client and the coordinator each build a Plan from the job, and the coordinator's deals the
// samples. A weighted order and Buckets are the exceptions. They take time that grows with the
// dataset, and the coordinator must never block, so the client deals them and lists the samples in
// each request. A position of Buckets is a whole batch.
class Plan {
 public:
  // `samples` is the dataset's length. If the job draws from a Mix by its weights, `mix_sizes` has
  // the length of each of its sources.
  Plan(const proto::Job& job, uint64_t samples, std::span<const uint64_t> mix_sizes = {});

  // Gives each rank a block of consecutive positions in each step, instead of dealing them like
  // cards. The ranks' batches, joined end to end, are then in order, with any padding last.
  void DealInBlocks() { in_blocks_ = dealt_by_client_ = true; }

  // Returns a warning if this rank gets much less of a Mix's source than its weight, or else an
  // empty string. That happens if the turns repeat with a period that shares a factor with the
  // ranks.
  std::string DoubtAboutMix();

  // Adds what each source of a Mix has given before `at` to a status.
  void ReportMix(const Cursor& at, proto::JobStatus& status) const;

  // Whether the order is that of a Mix with no end. Its one epoch has kMaxSamples positions.
  bool endless() const { return endless_; }
  // The number of positions in an epoch.
  uint64_t length() const { return order_->length(); }
  // The number of positions in a full step, over all ranks.
  uint64_t global_batch() const { return global_batch_; }
  // The steps of an epoch that runs from its start.
  uint64_t steps() const;
  // The number of this rank's indices, including padding and those that drop_last leaves out.
  uint64_t count_indices() const { return (end_ + world_size_ - 1) / world_size_; }

  // Returns where a step starts, in an epoch that runs from its start. A step whose position would
  // overflow gets the largest position, at which no step starts.
  uint64_t PositionOfStep(uint64_t step) const {
    return step <= UINT64_MAX / global_batch_ ? step * global_batch_ : UINT64_MAX;
  }
  bool HasStep(uint64_t position) const;
  // Returns the position after `steps` more steps, or the epoch's length if it has no more than
  // that. The steps that were passed are taken from `steps`.
  uint64_t Skip(uint64_t position, uint64_t& steps) const;
  // Returns this rank's indices from its `first` on, at most `count` of them. Unlike the steps,
  // they include those that drop_last leaves out.
  std::vector<uint64_t> Indices(uint64_t seed, uint64_t epoch, uint64_t first, uint64_t count);

  // The remaining methods require that a step starts at the position that they are given.

  // Describes the step. Its samples are listed only with `with_samples`, or if the client deals
  // the order.
  Step StepAt(const Cursor& at, bool with_samples = false);
  // Returns the next step's position, or the epoch's length after the last step.
  uint64_t After(uint64_t position) const;
  // These two count the rows that this rank gets, and the first of those that are not padding. For
  // Buckets they count batches.
  uint32_t Rows(uint64_t position) const;
  uint32_t ValidRows(uint64_t position) const;
  // Replaces `samples` with this rank's share of the step.
  void Deal(const Cursor& at, std::vector<Sample>& samples);

 private:
  RankShare ShareAt(uint64_t position) const;

  std::unique_ptr<Order> order_;
  MixOrder* mix_;  // These two are order_, if it is of their kind, and otherwise null.
  BucketOrder* buckets_;
  std::vector<uint64_t> mix_sizes_;
  std::vector<double> mix_weights_;
  uint64_t rank_;
  uint64_t world_size_;
  uint64_t global_batch_;
  uint64_t end_;  // The epoch's length, less any positions that the sampler trims.
  bool drop_last_;
  bool endless_;
  bool dealt_by_client_;
  bool in_blocks_ = false;
};

}  // namespace seedfeed
