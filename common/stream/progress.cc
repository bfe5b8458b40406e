#include "common/stream/progress.h"

#include <algorithm>
#include <utility>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// A side epoch's number has this top byte, then its count in 24 bits, then its main epoch.
constexpr uint64_t kSideMark = 0x51;

bool IsSide(uint64_t epoch) { return epoch >> 56 == kSideMark; }

uint64_t SideEpoch(uint64_t epoch, uint64_t count) {
  return kSideMark << 56 | (count & 0xFF'FFFF) << 32 | (epoch & 0xFFFF'FFFF);
}

uint64_t EpochAfter(const Cursor& at) { return MainEpoch(at.epoch) + 1; }

// Another transform leaves the order as it is.
std::string WithoutTransforms(proto::State identity) {
  identity.clear_transform();
  for (int i = 0; i < identity.details().mix().sources_size(); ++i) {
    identity.mutable_details()->mutable_mix()->mutable_sources(i)->clear_transform();
  }
  return identity.SerializeAsString();
}

}  // namespace

uint64_t MainEpoch(uint64_t epoch) { return IsSide(epoch) ? epoch & 0xFFFF'FFFF : epoch; }

std::string Bookmark::Json() const {
  proto::State state = *identity;
  state.set_seed(at.seed);
  state.set_epoch(at.epoch);
  state.set_position(at.position);
  if (next_epoch > EpochAfter(at)) state.mutable_details()->set_next_epoch(next_epoch);
  if (side_epochs > 0) state.mutable_details()->set_side_epochs(side_epochs);
  for (const Cursor& cursor : together) {
    proto::State::Details::Place& place = *state.mutable_details()->add_together();
    place.set_epoch(cursor.epoch);
    place.set_position(cursor.position);
  }
  return FormatState(std::move(state));
}

Progress::Progress(proto::State identity, std::optional<uint64_t> length, uint64_t seed,
                   bool fixed_seed, bool several_ranks)
    : newest_fit_{std::make_shared<proto::State>(std::move(identity)), length},
      fixed_seed_(fixed_seed),
      several_ranks_(several_ranks),
      cursor_{.seed = seed},
      fit_(newest_fit_) {}

void Progress::CheckNotWithinRestoredEpoch(std::string_view what) const {
  if (restored_ && cursor_.position > 0 && !AtEnd() && Upcoming({}) == cursor_) {
    Fail("cannot resume in mid-epoch: {} has changed since the state was restored", what);
  }
}

void Progress::Refit(proto::State identity, std::optional<uint64_t> length, bool several_ranks) {
  if (WithoutTransforms(identity) != WithoutTransforms(*newest_fit_.identity)) {
    CheckNotWithinRestoredEpoch("the dataset or the sampler");
  }
  newest_fit_ = {std::make_shared<proto::State>(std::move(identity)), length};
  several_ranks_ = several_ranks;
  if (begun_) return;
  if (cursor_.position > 0 && AtEnd() && length) cursor_.position = *length;
  fit_ = newest_fit_;
}

void Progress::SetSeed(uint64_t seed) {
  if (seed != cursor_.seed) CheckNotWithinRestoredEpoch("the sampler's seed");
  cursor_.seed = seed;
}

void Progress::SetLength(std::optional<uint64_t> length) {
  Pass* newest = Find(last_id_);
  if (newest != nullptr) newest->fit.length = length;
  if (newest == nullptr || followed_.id == last_id_) fit_.length = length;
}

bool Progress::Endless() const {
  const proto::State::Details& details = newest_fit_.identity->details();
  return details.has_mix() && !details.mix().has_length();
}

void Progress::SetEpoch(uint64_t epoch) {
  if (Endless()) return;
  chosen_epoch_ = epoch;
  advanced_since_choice_ = false;
}

Bookmark Progress::Saved() const {
  if (chosen_epoch_ && !advanced_since_choice_ && (!restored_ || Upcoming({}) != cursor_)) {
    return {newest_fit_.identity, Upcoming({})};
  }
  if (!begun_ && !restored_) return {fit_.identity, cursor_};
  // If a peek has taken an epoch, a resumed run must know it as this run will at its next batch.
  const uint64_t peeks = followed_.overtaken ? 1 : 0;
  return {fit_.identity, cursor_, unused_epoch_, std::max(side_epochs_, peeks), together_};
}

Cursor Progress::Upcoming(const Origin& origin) const {
  const uint64_t seed = cursor_.seed;
  const bool may_claim = restored_ ? origin.awaited : origin.group == claiming_group_;
  const Cursor unbegun = may_claim && !unclaimed_.empty() ? unclaimed_.front() : cursor_;
  if (chosen_epoch_) {
    const bool same = *chosen_epoch_ == cursor_.epoch || *chosen_epoch_ == MainEpoch(cursor_.epoch);
    return !begun_ && same ? unbegun : Cursor{seed, *chosen_epoch_};
  }
  if (origin.again && !restored_ && last_id_ != 0) {
    return {seed, SideEpoch(last_epoch_, side_epochs_ + 1)};
  }
  if (!begun_) return unbegun;
  // A running pass may have been left for good, and then the new pass starts the next epoch. So a
  // side epoch needs a sign that the running pass will go on.
  if (const Pass* host = Find(followed_.id)) {
    const bool together = origin.group != 0 && origin.group == host->group;
    if (together && !unclaimed_.empty()) return unclaimed_.front();
    const bool peeked = side_epochs_ > 0 && unused_epoch_ <= EpochAfter(host->at) && !Endless();
    if (together || origin.nested || peeked) {
      return {seed, SideEpoch(MainEpoch(host->at.epoch), side_epochs_ + 1)};
    }
  }
  if (Endless() && peeked_to_) return {seed, cursor_.epoch, *peeked_to_};
  if (Endless()) return together_.empty() ? cursor_ : together_.front();
  return {seed, next_epoch_};
}

bool Progress::only_peeked() const {
  return begun_ && Find(followed_.id) == nullptr && followed_.gave_one_batch_at_most();
}

std::string Progress::WarningAtBegin(const Cursor& at, bool resumes) const {
  const uint64_t epoch = MainEpoch(cursor_.epoch);
  if (Endless() && several_ranks_ && only_peeked() && followed_.second) {
    return "an earlier iterator took one batch of the Mix and was left, so this rank goes on after "
           "it and may drift from the others; peek with get_batch";
  }
  if (resumes || IsSide(at.epoch) || (AtEnd() && (!restored_ || at.epoch == epoch + 1))) return {};
  if (restored_ && (epoch > 0 || cursor_.position > 0)) {
    return fmt::format(
        "set_epoch({}) discards the restored state, which stood at position {} of epoch {}; count "
        "epochs from loader.epoch",
        at.epoch, cursor_.position, epoch);
  }
  if (!begun_) return {};
  if (followed_.restored && followed_.gave_one_batch_at_most()) {
    return fmt::format(
        "an earlier iterator took the restored position and was left, so the rest of epoch {} is "
        "discarded; peek before load_state_dict, or with get_batch",
        epoch);
  }
  if (!several_ranks_ || chosen_epoch_) return {};
  return fmt::format(
      "epoch {} was abandoned, so this rank goes on to epoch {} and may drift from the others; "
      "call set_epoch before each epoch, or peek with get_batch",
      epoch, at.epoch);
}

Progress::PassId Progress::Begin(const Origin& origin, std::string& warning) {
  const Cursor at = Upcoming(origin);
  const bool claims = !unclaimed_.empty() && at == unclaimed_.front();
  const bool resumes = claims || (restored_ && at == cursor_) || (Endless() && !IsSide(at.epoch));
  warning = WarningAtBegin(at, resumes);
  if (claims) claiming_group_ = origin.group;
  unclaimed_.erase(unclaimed_.begin(), claims ? unclaimed_.begin() + 1 : unclaimed_.end());

  const Pass* host = Find(followed_.id);
  Pass pass{++last_id_, host != nullptr ? host->id : 0, origin.group, newest_fit_, at};
  pass.restored = resumes && at.position > 0;
  pass.hidden = IsSide(at.epoch) && host != nullptr && host->group != origin.group;
  pass.nested = pass.hidden && origin.nested;
  if (!resumes && IsSide(at.epoch)) ++side_epochs_;
  if (!resumes && !IsSide(at.epoch)) {
    if (chosen_epoch_) unused_epoch_ = at.epoch;
    side_epochs_ = 0;
    for (Pass& older : passes_) older.overtaken = true;
  }
  last_epoch_ = MainEpoch(at.epoch);
  next_epoch_ = std::max(unused_epoch_, EpochAfter(at));
  chosen_epoch_.reset();
  restored_ = false;
  passes_.push_back(pass);
  if (!pass.hidden) Follow(pass);
  return pass.id;
}

const Progress::Pass* Progress::Find(PassId id) const {
  const auto found = std::ranges::find(passes_, id, &Pass::id);
  return found == passes_.end() ? nullptr : &*found;
}

Progress::Pass* Progress::Find(PassId id) {
  return const_cast<Pass*>(std::as_const(*this).Find(id));
}

std::optional<Cursor> Progress::CursorOf(PassId id) const {
  const Pass* pass = Find(id);
  return pass != nullptr ? std::optional(pass->at) : std::nullopt;
}

void Progress::Follow(const Pass& pass) {
  followed_ = pass;
  cursor_ = pass.at;
  fit_ = pass.fit;
  begun_ = true;
  together_.clear();
  if (passes_.size() == 1 || pass.group == 0) return;
  for (const Pass& other : passes_) {
    if (other.group == pass.group) together_.push_back(other.at);
  }
  if (together_.size() == 1) together_.clear();
}

void Progress::Advance(PassId id, uint64_t position) {
  Pass* pass = Find(id);
  if (pass == nullptr) return;
  pass->at.position = position;
  if (!pass->second) pass->second = position;
  if (pass->nested) return;
  if (!pass->gave_one_batch_at_most()) {
    unused_epoch_ = std::max(unused_epoch_, EpochAfter(pass->at));
  } else if (pass->hidden) {
    return;
  }
  if (std::exchange(pass->overtaken, false)) {
    next_epoch_ =
        unused_epoch_;  // The passes that overtook this one give back what they peeked at.
    side_epochs_ = std::max<uint64_t>(side_epochs_, 1);
  }
  advanced_since_choice_ = true;
  peeked_to_.reset();
  Follow(*pass);
}

void Progress::End(PassId id) {
  const Pass* found = Find(id);
  if (found == nullptr) return;
  const Pass pass = *found;
  const Pass* host = followed_.id == id ? Find(pass.host) : nullptr;
  // A pass that went further than its host was the real epoch, and the host had been left.
  if (host != nullptr && (IsSide(pass.at.epoch) || pass.at.position <= host->at.position)) {
    Follow(*host);
  } else if (host != nullptr && Endless() && pass.gave_one_batch_at_most()) {
    Follow(*host);
    peeked_to_ = pass.at.position;
  }
  std::erase_if(passes_, [id](const Pass& it) { return it.id == id; });
}

void Progress::Finish(PassId id) {
  const Pass* found = Find(id);
  if (found == nullptr) return;
  const Pass pass = *found;
  std::erase_if(passes_, [id](const Pass& it) { return it.id == id; });
  if (pass.nested) return;
  next_epoch_ = unused_epoch_ = std::max(unused_epoch_, EpochAfter(pass.at));
  if (const Pass* host = Find(pass.host); host != nullptr && IsSide(pass.at.epoch)) {
    return Follow(*host);
  }
  cursor_ = {cursor_.seed, next_epoch_};
  fit_ = newest_fit_;
  followed_ = {};
  together_.clear();
  begun_ = advanced_since_choice_ = false;
}

std::string Progress::Restore(std::string_view json) {
  const proto::State saved = ParseState(json);
  const auto& [identity, length] = newest_fit_;
  const bool between_epochs =
      saved.position() == 0 ? saved.epoch() > 0 : saved.position() == length;
  std::string warning = CheckResumable(saved, *identity, MainEpoch(saved.epoch()), between_epochs);
  if (fixed_seed_ && saved.seed() != cursor_.seed) {
    Fail("cannot resume: the checkpoint has seed {}, this loader was given seed {}", saved.seed(),
         cursor_.seed);
  }
  if (length && saved.position() > *length) {
    Fail("cannot resume: the checkpoint's position {} is past the epoch's end at {}",
         saved.position(), *length);
  }
  cursor_ = {.seed = saved.seed(), .epoch = saved.epoch(), .position = saved.position()};
  fit_ = newest_fit_;
  followed_ = {};
  together_.clear();
  for (const proto::State::Details::Place& place : saved.details().together()) {
    together_.push_back({saved.seed(), place.epoch(), place.position()});
  }
  unclaimed_ = together_;
  peeked_to_.reset();
  begun_ = false;
  restored_ = true;
  passes_.clear();
  unused_epoch_ = saved.details().next_epoch();
  side_epochs_ = saved.details().side_epochs();
  chosen_epoch_.reset();
  return warning;
}

}  // namespace seedfeed
