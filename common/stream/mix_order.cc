#include "common/stream/mix_order.h"

#include <numeric>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/job.h"
#include "common/stream/staged_mix.h"
#include "proto/control.pb.h"

namespace seedfeed {
namespace {

// The order of a Mix whose sources have no names. Its weights never change.
class FixedMixOrder : public MixOrder {
 public:
  FixedMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes, bool shuffle)
      : MixOrder(mix, sizes, shuffle),
        weights_(mix.weights().begin(), mix.weights().end()),
        tree_(QuotasOf(weights_, 0x1p48)) {}

 private:
  std::pair<size_t, Turn> Find(uint64_t /*seed*/, Turn turn) override { return tree_.Find(turn); }
  std::vector<Turn> Counts(uint64_t /*seed*/, Turn turns) override { return tree_.Counts(turns); }
  std::vector<double> WeightsAt(Turn /*turn*/) const override { return weights_; }

  std::vector<double> weights_;
  MixTree tree_;
};

}  // namespace

std::unique_ptr<MixOrder> MixOrder::Make(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                         bool shuffle) {
  if (!IsNamed(mix)) {
    if (std::ssize(sizes) != mix.weights_size()) {
      Fail("the Mix has {} sources but {} weights", sizes.size(), mix.weights_size());
    }
    return std::make_unique<FixedMixOrder>(mix, sizes, shuffle);
  }
  if (std::ssize(sizes) != mix.names_size()) {
    Fail("the Mix has {} sources but {} names", sizes.size(), mix.names_size());
  }
  if (!mix.weights().empty()) Fail("a Mix that has names takes its weights in stages");
  return MakeStagedMixOrder(mix, sizes, shuffle);
}

MixOrder::MixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes, bool shuffle)
    : shuffle_(shuffle), purpose_(Purpose(kMixKind, IsNamed(mix) ? 1 : 0)) {
  uint64_t samples = 0;
  for (const uint64_t size : sizes) {
    if (size == 0 || size > kMaxSamples - samples) Fail("a Mix takes from 1 to 2^48 samples");
    const size_t place = parts_.size();
    if (IsNamed(mix)) {
      const std::string& name = mix.names(static_cast<int>(place));
      parts_.push_back({name, Hash().Text(name).value(), samples, size});
    } else {
      parts_.push_back({std::to_string(place + 1), place, samples, size});
    }
    samples += size;
  }
  length_ = mix.has_length() ? mix.length() : IsNamed(mix) ? kMaxSamples : samples;
  if (length_ == 0 || length_ > kMaxSamples) {
    Fail("the Mix's length must be from 1 to 2^48, not {}", length_);
  }
}

Sample MixOrder::At(uint64_t seed, uint64_t epoch, uint64_t position) {
  const auto [source, count] = Find(seed, Turn{epoch} * length_ + position);
  Part& part = parts_[source];
  const auto visit = static_cast<uint64_t>(count / part.size);
  const auto place = static_cast<uint64_t>(count % part.size);
  if (!shuffle_) return {part.first + place, visit};
  if (part.keyed_for != std::pair(seed, visit)) {
    part.order.emplace(part.size, Draws({seed, 0, part.key, visit}, purpose_));
    part.keyed_for = {seed, visit};
  }
  return {part.first + (*part.order)(place), visit};
}

void MixOrder::Report(uint64_t seed, uint64_t epoch, uint64_t position, proto::JobStatus& status) {
  const Turn turns = Turn{epoch} * length_ + position;
  const std::vector<Turn> counts = Counts(seed, turns);
  const std::vector<double> weights = WeightsAt(turns);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t i = 0; i < parts_.size(); ++i) {
    proto::JobStatus::MixedSource& source = *status.add_sources();
    source.set_name(parts_[i].name);
    source.set_weight(weights[i] / total);
    source.set_samples(static_cast<double>(counts[i]));
    source.set_share(turns == 0 ? 0 : source.samples() / static_cast<double>(turns));
    source.set_passes(source.samples() / static_cast<double>(parts_[i].size));
  }
}

}  // namespace seedfeed
