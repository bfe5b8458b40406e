#include "common/stream/staged_mix.h"

#include <algorithm>
#include <numeric>

#include "common/base/fail.h"
#include "common/base/text.h"

namespace seedfeed {
namespace {

// A state lists the sources and the stages, so these keep it small.
constexpr int kMostNamedSources = 4096;
constexpr int kMostStagedWeights = 100'000;
constexpr size_t kLongestName = 200;

constexpr uint32_t kBlockTurns = 1024;

void CheckNames(const std::vector<std::string>& sorted) {
  for (const std::string& name : sorted) {
    if (name.empty() || name.size() > kLongestName || OneLine(name) != name) {
      Fail("a source's name must be one line of 1 to {} bytes, and '{:.40}' is not", kLongestName,
           OneLine(name));
    }
  }
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    Fail("the Mix has two sources named '{}'", *twice);
  }
}

// Each stage's turns come in blocks. A block has each source as often as the stage's MixTree says,
// in a shuffled order, so that no rank or batch falls into step with a source.
//
// A block is shuffled as if its stage had no end, and the next stage may cut it short. So adding a
// stage changes no turn before its start.
class StagedMixOrder : public MixOrder {
 public:
  StagedMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes, bool shuffle)
      : MixOrder(mix, sizes, shuffle), schedule_(mix) {
    for (const Schedule::Stage& stage : schedule_.stages) trees_.emplace_back(stage.quotas);
  }

 private:
  struct Block {
    size_t stage = SIZE_MAX;
    Turn number = 0;
    std::vector<Turn> before;  // Each source's turns in the stage so far.
    std::vector<std::pair<uint16_t, uint16_t>>
        turns;  // A source, and its turns in the block so far.
  };

  std::pair<size_t, Turn> Find(uint64_t seed, Turn turn) override {
    const size_t stage = StageOf(turn);
    const std::vector<Turn>& earlier = CountsAtStart(seed, stage);
    turn -= schedule_.stages[stage].start;
    Shuffle(stage, turn / kBlockTurns);
    const auto [source, within] = block_.turns[turn % kBlockTurns];
    return {schedule_.places[source], earlier[source] + block_.before[source] + within};
  }

  std::vector<Turn> Counts(uint64_t seed, Turn turns) override {
    const size_t stage = StageOf(turns);
    CountsAtStart(seed, stage);
    return InMixOrder<Turn>(CountsAfter(stage, turns));
  }

  std::vector<double> WeightsAt(Turn turn) const override {
    return InMixOrder<double>(schedule_.stages[StageOf(turn)].quotas);
  }

  template <typename To, typename From>
  std::vector<To> InMixOrder(const std::vector<From>& by_name) const {
    std::vector<To> values(by_name.size());
    for (size_t i = 0; i < values.size(); ++i) {
      values[schedule_.places[i]] = static_cast<To>(by_name[i]);
    }
    return values;
  }

  size_t StageOf(Turn turn) const {
    const auto& stages = schedule_.stages;
    return std::ranges::upper_bound(stages, turn, {}, &Schedule::Stage::start) - stages.begin() - 1;
  }

  // Returns each source's turns before a stage. It also makes `seed` the one that Shuffle uses.
  const std::vector<Turn>& CountsAtStart(uint64_t seed, size_t stage) {
    if (!shuffle()) seed = 0;
    if (at_start_.empty() || seed != seed_) {
      seed_ = seed;
      block_.stage = SIZE_MAX;
      at_start_.assign(1, std::vector<Turn>(schedule_.names.size()));
    }
    while (at_start_.size() <= stage) {
      const size_t next = at_start_.size();
      at_start_.push_back(CountsAfter(next - 1, schedule_.stages[next].start));
    }
    return at_start_[stage];
  }

  // Returns each source's count of the run's first `turns`, which end within or with `stage`.
  std::vector<Turn> CountsAfter(size_t stage, Turn turns) {
    turns -= schedule_.stages[stage].start;
    Shuffle(stage, turns / kBlockTurns);
    std::vector<Turn> counts = at_start_[stage];
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += block_.before[i];
    for (size_t i = 0; i < turns % kBlockTurns; ++i) ++counts[block_.turns[i].first];
    return counts;
  }

  void Shuffle(size_t stage, Turn number) {
    if (block_.stage == stage && block_.number == number) return;
    block_ = {stage, number, trees_[stage].Counts(number * kBlockTurns), {}};
    const std::vector<Turn> after = trees_[stage].Counts((number + 1) * kBlockTurns);
    auto& turns = block_.turns;
    for (size_t source = 0; source < after.size(); ++source) {
      turns.insert(turns.end(), static_cast<size_t>(after[source] - block_.before[source]),
                   {static_cast<uint16_t>(source), 0});
    }
    Draws draws({seed_, schedule_.stages[stage].start, static_cast<uint64_t>(number),
                 static_cast<uint64_t>(number >> 64)},
                Purpose(kMixBlockKind));
    for (size_t i = turns.size(); i > 1; --i) std::swap(turns[i - 1], turns[draws.Below(i)]);
    std::vector<uint16_t> seen(after.size());
    for (auto& [source, within] : turns) within = seen[source]++;
  }

  Schedule schedule_;
  std::vector<MixTree> trees_;
  uint64_t seed_ = 0;
  std::vector<std::vector<Turn>> at_start_;
  Block block_;
};

}  // namespace

Schedule::Schedule(const proto::Mix& mix) : places(mix.names_size()) {
  if (mix.names_size() > kMostNamedSources ||
      int64_t{mix.names_size()} * mix.stages_size() > kMostStagedWeights) {
    Fail("a Mix may have {} named sources and {} weights in all, not {} sources in {} stages",
         kMostNamedSources, kMostStagedWeights, mix.names_size(), mix.stages_size());
  }
  const auto name_at = [&](size_t it) -> auto& { return mix.names(static_cast<int>(it)); };
  std::iota(places.begin(), places.end(), 0);
  std::ranges::sort(places, {}, name_at);
  for (const size_t place : places) names.push_back(name_at(place));
  CheckNames(names);
  if (mix.stages().empty() || mix.stages(0).start() != 0) {
    Fail("the Mix needs a first stage that starts at sample 0");
  }
  for (int i = 0; i < mix.stages_size(); ++i) {
    const proto::Mix::Stage& stage = mix.stages(i);
    Within(fmt::format("the stage from sample {}", stage.start()), [&] {
      if (i > 0 && stage.start() <= mix.stages(i - 1).start()) {
        Fail("it must start later than the stage before it");
      }
      if (stage.weights_size() != mix.names_size()) {
        Fail("it has {} weights for {} sources", stage.weights_size(), mix.names_size());
      }
      std::vector<double> weights;
      weights.reserve(places.size());
      for (const size_t place : places) weights.push_back(stage.weights(static_cast<int>(place)));
      // The scale is coarse enough for 0.7 and 0.3 to give the same quotas as 7 and 3.
      std::vector<uint64_t> quotas = QuotasOf(weights, 0x1p32);
      if (i == 0 || quotas != stages.back().quotas) stages.push_back({stage.start(), quotas});
    });
  }
}

std::unique_ptr<MixOrder> MakeStagedMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                             bool shuffle) {
  return std::make_unique<StagedMixOrder>(mix, sizes, shuffle);
}

}  // namespace seedfeed
