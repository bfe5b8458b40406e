#include "common/stream/progress.h"

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/job.h"
#include "common/base/json.h"

namespace seedfeed {
namespace {

std::string DescribeSampler(const proto::State& state) {
  if (state.has_weighted()) return fmt::format("weighted ({})", state.weighted().fingerprint());
  if (state.has_custom()) {
    return fmt::format("{} with world size {}", state.custom().name(), state.custom().world_size());
  }
  return state.has_shuffle() ? "shuffled" : "sequential";
}

}  // namespace

proto::State Identify(const proto::Job& job, uint64_t samples, std::string_view dataset) {
  proto::State identity;
  identity.set_stream_version(kStreamVersion);
  identity.set_samples(samples);
  Hash hash;
  hash.Text(dataset);
  if (!job.subset().empty())
    hash.Bytes(job.subset().data(), job.subset().size() * sizeof(uint64_t));
  identity.set_dataset(hash.hex());
  identity.set_transform(TransformFingerprint(job.source()));
  if (job.sampler().has_weighted()) {
    const proto::Sampler::Weighted& spec = job.sampler().weighted();
    identity.mutable_weighted()->set_fingerprint(
        Hash()
            .Bytes(spec.weights().data(), spec.weights().size() * sizeof(double))
            .Number(spec.num_samples())
            .Number(spec.replacement() ? 1 : 0)
            .hex());
  } else if (job.sampler().has_shuffle()) {
    identity.mutable_shuffle();
  } else {
    identity.mutable_sequential();
  }
  return identity;
}

proto::State ParseState(std::string_view json) {
  constexpr std::string_view kDamaged = "cannot resume: the state is damaged or not Seedfeed's";
  constexpr size_t kMaxBytes = 1 << 16;
  if (json.size() > kMaxBytes) Fail("{}: it has {} bytes", kDamaged, json.size());
  proto::State state;
  FromJson(json, kDamaged, state);
  for (const auto& [present, name] :
       {std::pair(state.has_stream_version(), "stream_version"),
        {state.has_seed(), "seed"},
        {state.has_epoch(), "epoch"},
        {state.has_position(), "position"},
        {state.has_samples(), "samples"},
        {state.has_dataset(), "dataset"},
        {state.sampler_case() != proto::State::SAMPLER_NOT_SET, "sampler"}}) {
    if (!present) Fail("{}: it has no {}", kDamaged, name);
  }
  if (state.stream_version() != kStreamVersion) {
    Fail("cannot resume: the checkpoint is of stream version {}, this release has version {}",
         state.stream_version(), kStreamVersion);
  }
  return state;
}

Progress::Progress(proto::State identity, std::optional<uint64_t> length, uint64_t seed,
                   bool fixed_seed, bool several_ranks)
    : identity_(std::move(identity)),
      length_(length),
      fixed_seed_(fixed_seed),
      several_ranks_(several_ranks),
      cursor_{.seed = seed} {}

Cursor Progress::Upcoming() const {
  const uint64_t epoch = chosen_epoch_.value_or(cursor_.epoch + (begun_ ? 1 : 0));
  if (!begun_ && epoch == cursor_.epoch) return cursor_;
  return {.seed = cursor_.seed, .epoch = epoch};
}

Cursor Progress::Saved() const {
  return chosen_epoch_ && !advanced_since_choice_ ? Upcoming() : cursor_;
}

std::string Progress::Begin() {
  std::string warning;
  if (several_ranks_ && begun_ && !chosen_epoch_ && cursor_.position != length_) {
    warning = fmt::format(
        "epoch {} was abandoned, so this rank goes on to epoch {} and may drift from the others; "
        "call set_epoch before each epoch, or peek with get_batch",
        cursor_.epoch, cursor_.epoch + 1);
  }
  cursor_ = Upcoming();
  chosen_epoch_.reset();
  begun_ = running_ = true;
  ++pass_;
  return warning;
}

void Progress::Advance(uint64_t position) {
  cursor_.position = position;
  advanced_since_choice_ = true;
}

void Progress::EndPass() {
  running_ = false;
  ++pass_;
}

void Progress::Finish() {
  cursor_ = {.seed = cursor_.seed, .epoch = cursor_.epoch + 1};
  begun_ = false;
  advanced_since_choice_ = false;
  EndPass();
}

void Progress::SetEpoch(uint64_t epoch) {
  chosen_epoch_ = epoch;
  advanced_since_choice_ = false;
}

void Progress::TakeOver(const Progress& other) {
  Progress next = other;
  next.identity_ = identity_;
  next.length_ = length_;
  if (other.cursor_.position == other.length_ && length_) next.cursor_.position = *length_;
  *this = std::move(next);
}

std::string Progress::State(const Cursor& at) const {
  proto::State state = identity_;
  state.set_seed(at.seed);
  state.set_epoch(at.epoch);
  state.set_position(at.position);
  return ToJson(state);
}

std::string Progress::Restore(std::string_view json) {
  const proto::State saved = ParseState(json);
  if (saved.samples() != identity_.samples()) {
    Fail("cannot resume: the checkpoint is for {} samples, this dataset has {}", saved.samples(),
         identity_.samples());
  }
  if (saved.dataset() != identity_.dataset()) {
    Fail("cannot resume: the checkpoint is for the dataset with fingerprint {}, this one has {}",
         saved.dataset(), identity_.dataset());
  }
  if (DescribeSampler(saved) != DescribeSampler(identity_)) {
    Fail("cannot resume: the checkpoint's sampler is {}, this loader's is {}",
         DescribeSampler(saved), DescribeSampler(identity_));
  }
  if (fixed_seed_ && saved.seed() != cursor_.seed) {
    Fail("cannot resume: the checkpoint has seed {}, this loader was given seed {}", saved.seed(),
         cursor_.seed);
  }
  if (length_ && saved.position() > *length_) {
    Fail("cannot resume: the checkpoint's position {} is past the epoch's end at {}",
         saved.position(), *length_);
  }
  cursor_ = {.seed = saved.seed(), .epoch = saved.epoch(), .position = saved.position()};
  begun_ = false;
  chosen_epoch_.reset();
  EndPass();
  if (saved.transform() == identity_.transform()) return {};
  return fmt::format(
      "the transform has changed since the checkpoint (fingerprint {}, now {}): the order "
      "continues, but the samples will differ",
      saved.transform(), identity_.transform());
}

}  // namespace seedfeed
