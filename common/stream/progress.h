#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/stream/plan.h"
#include "common/stream/state.h"

namespace seedfeed {

// A pass that runs beside an epoch takes a side epoch. That has an order and draws of its own, but
// does not count among the run's epochs. Returns the epoch that `epoch` is beside, or else `epoch`.
uint64_t MainEpoch(uint64_t epoch);

// Everything that a state records. It is cheap to copy, and is turned into JSON only on demand.
struct Bookmark {
  std::string Json() const;

  std::shared_ptr<const proto::State> identity;
  Cursor at;
  uint64_t next_epoch = 0;
  uint64_t side_epochs = 0;
  std::vector<Cursor> together = {};
};

// A loader's place in its run, and the rules that move it from epoch to epoch (docs/resuming.md).
// The C++ and Python loaders both use it.
//
// A pass is one iterator's walk over an epoch. Several may run at once, and the loader's place
// follows the one that handed over the last batch. A peek is a pass that hands over one batch in
// the midst of another pass. It leaves the run as it found it.
class Progress {
 public:
  using PassId = uint64_t;

  // What the loader knows about the iterator that is to begin a pass.
  struct Origin {
    // Iterators that were made with no pass beginning in between, as zip makes them, have the same
    // group. 0 is no group.
    uint64_t group = 0;
    bool awaited = false;  // Another iterator of the group has yet to begin.
    bool again = false;    // The caller is going round the same epoch once more.
    bool nested = false;   // It is used within the loop over the pass that the place follows.
  };

  // `length` is the position at which the epoch ends, if that is known. With `fixed_seed`, Restore
  // refuses a state that has another seed.
  Progress(proto::State identity, std::optional<uint64_t> length, uint64_t seed, bool fixed_seed,
           bool several_ranks);

  // These change the order of the passes that begin from now on. They throw if a restored position
  // would then mean other samples.
  void Refit(proto::State identity, std::optional<uint64_t> length, bool several_ranks);
  void SetSeed(uint64_t seed);
  // Gives the length of the epoch that has just been begun or restored, for a custom sampler.
  void SetLength(std::optional<uint64_t> length);
  // Chooses the epoch of the next pass. A Mix with no end has only one, and goes on where it is.
  void SetEpoch(uint64_t epoch);

  uint64_t seed() const { return cursor_.seed; }
  // Returns what a state saved now would record.
  Bookmark Saved() const;
  // Returns the cursor at which a pass would start now.
  Cursor Upcoming(const Origin& origin) const;
  // The pass that the loader's place follows. It may have ended. It is 0 between epochs.
  PassId followed() const { return followed_.id; }
  // Returns true if the loader's place is that of an ended pass which handed over only one batch.
  bool only_peeked() const;

  // Starts a pass. If the user should be warned, `warning` is set.
  PassId Begin(const Origin& origin, std::string& warning);
  // Returns the cursor from which a pass continues, or nothing if it has ended.
  std::optional<Cursor> CursorOf(PassId id) const;

  // The next three do nothing if the pass has ended.

  // Records that the trainer has been handed everything before `position`.
  void Advance(PassId id, uint64_t position);
  // Ends a pass where it stands.
  void End(PassId id);
  // Ends a pass at the end of its epoch, and moves to the start of the next epoch.
  void Finish(PassId id);

  // Moves to a stored state and ends every pass. Returns a warning, or an empty string. If it
  // throws, nothing has changed.
  std::string Restore(std::string_view json);

 private:
  struct Fit {
    std::shared_ptr<const proto::State> identity;
    std::optional<uint64_t> length;
  };
  struct Pass {
    bool gave_one_batch_at_most() const { return !second || at.position <= *second; }

    PassId id = 0;
    PassId host = 0;  // The running pass in the midst of which this one began.
    uint64_t group = 0;
    Fit fit = {};
    Cursor at = {};
    std::optional<uint64_t> second = {};  // The position after its first batch.
    bool restored = false;
    bool hidden = false;     // It is likely to be a peek, so its first batch is not followed.
    bool nested = false;     // The loader's place never follows it.
    bool overtaken = false;  // A newer pass has taken an epoch since this one's last batch.
  };

  Pass* Find(PassId id);
  const Pass* Find(PassId id) const;
  void Follow(const Pass& pass);
  bool Endless() const;
  bool AtEnd() const { return fit_.length && cursor_.position >= *fit_.length; }
  void CheckNotWithinRestoredEpoch(std::string_view what) const;
  std::string WarningAtBegin(const Cursor& at, bool resumes) const;

  Fit newest_fit_;
  bool fixed_seed_;
  bool several_ranks_;

  // The loader's place.
  Cursor cursor_;
  Fit fit_;
  Pass followed_;
  std::vector<Cursor> together_;
  bool begun_ = false;     // A pass has used the cursor's epoch, so the next pass takes another.
  bool restored_ = false;  // The cursor comes from a state, and no pass has begun since.

  std::vector<Pass> passes_;  // The running passes, oldest first.
  PassId last_id_ = 0;
  std::vector<Cursor> unclaimed_;  // Restored places that wait for the rest of their group.
  uint64_t claiming_group_ = 0;    // The group that has begun to claim them.
  uint64_t last_epoch_ = 0;        // The main epoch of the pass that began last.
  uint64_t next_epoch_ = 0;        // The epoch that a new pass takes.
  uint64_t unused_epoch_ = 0;      // The same, if passes that may yet be peeks are left out.
  uint64_t side_epochs_ = 0;
  // In a Mix with no end, this is how far the peeks since the followed pass's last batch have got.
  std::optional<uint64_t> peeked_to_;
  std::optional<uint64_t> chosen_epoch_;  // Set by SetEpoch, and cleared by the next pass.
  bool advanced_since_choice_ = false;
};

}  // namespace seedfeed
