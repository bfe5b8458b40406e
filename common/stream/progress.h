#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "common/stream/plan.h"
#include "proto/job.pb.h"
#include "proto/state.pb.h"

namespace seedfeed {

// Returns the fields of a state that say which data and order it belongs to. `dataset` is the
// dataset's fingerprint.
proto::State Identify(const proto::Job& job, uint64_t samples, std::string_view dataset);

// Throws if `json` is not a complete state of this stream version.
proto::State ParseState(std::string_view json);

// A loader's place in its run, and the rules that move it from epoch to epoch (docs/resuming.md).
// The C++ and Python loaders both use it.
//
// A pass is one iterator's walk over an epoch. At most one pass runs at a time.
class Progress {
 public:
  // `length` is the epoch's length, and is unset for a custom sampler. With `fixed_seed`, Restore
  // refuses a state that has another seed.
  Progress(proto::State identity, std::optional<uint64_t> length, uint64_t seed, bool fixed_seed,
           bool several_ranks);

  // The running pass continues from this cursor.
  const Cursor& cursor() const { return cursor_; }
  // Returns the cursor that a state saved now would record.
  Cursor Saved() const;
  // Returns the cursor at which the next pass would start.
  Cursor Upcoming() const;

  // Starts a pass, and ends any that was running. Returns a warning, or an empty string.
  std::string Begin();
  // Changes whenever a pass starts or ends. An iterator notes it after Begin, and is over as soon
  // as it differs.
  uint64_t pass() const { return pass_; }
  bool running() const { return running_; }
  // Records that the trainer has been handed everything before `position`.
  void Advance(uint64_t position);
  // Ends the running pass where it stands.
  void EndPass();
  // Ends the running pass at the end of its epoch, and moves to the start of the next epoch.
  void Finish();

  // Chooses the epoch of the next pass.
  void SetEpoch(uint64_t epoch);
  // Takes the seed, epoch and position from `other`, the Progress that the loader had before its
  // dataset changed.
  void TakeOver(const Progress& other);

  // Returns the JSON of a state that resumes at `at`.
  std::string State(const Cursor& at) const;
  // Moves to a stored state and ends the running pass. Returns a warning, or an empty string. If it
  // throws, nothing has changed.
  std::string Restore(std::string_view json);

 private:
  proto::State identity_;
  std::optional<uint64_t> length_;
  bool fixed_seed_;
  bool several_ranks_;

  Cursor cursor_;
  bool begun_ = false;  // A pass has used the cursor's epoch, so the next pass takes a later one.
  bool running_ = false;
  uint64_t pass_ = 0;
  std::optional<uint64_t> chosen_epoch_;  // Set by SetEpoch, and cleared by the next pass.
  bool advanced_since_choice_ = false;
};

}  // namespace seedfeed
