#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/stream/plan.h"
#include "proto/job.pb.h"
#include "proto/state.pb.h"

namespace seedfeed {

// The part of a state that says which run it belongs to.
proto::State Identify(const proto::Job& job, uint64_t samples, std::string_view dataset);

// Throws if `json` is not a whole state of this stream version.
proto::State ParseState(std::string_view json);

// Where a loader stands, and the rules that move it from epoch to epoch. Both clients use it.
class Progress {
 public:
  // `length` is an epoch's, where that is known. A fixed seed refuses a state with another.
  Progress(proto::State identity, std::optional<uint64_t> length, uint64_t seed, bool fixed_seed,
           bool several_ranks);

  // Where the running pass continues.
  const Cursor& cursor() const { return cursor_; }
  // What a state saved now records.
  Cursor Saved() const;
  // Where the next pass would start.
  Cursor Upcoming() const;

  // Starts a pass over an epoch, which ends any other. Returns a warning, or nothing.
  std::string Begin();
  // Changes whenever the running pass must end.
  uint64_t pass() const { return pass_; }
  void Advance(uint64_t position);
  void Finish();

  void SetEpoch(uint64_t epoch);
  // Goes on from where `other` stands, over a dataset that has changed between epochs.
  void TakeOver(const Progress& other);

  std::string State(const Cursor& at) const;
  // Returns a warning, or nothing. If it throws, nothing has changed.
  std::string Restore(std::string_view json);

 private:
  proto::State identity_;
  std::optional<uint64_t> length_;
  bool fixed_seed_;
  bool several_ranks_;

  Cursor cursor_;
  bool begun_ = false;  // A pass has taken the cursor's epoch.
  uint64_t pass_ = 0;
  std::optional<uint64_t> chosen_epoch_;
  bool advanced_since_choice_ = false;
};

}  // namespace seedfeed
