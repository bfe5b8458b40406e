#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/stream/random.h"

namespace seedfeed {

namespace proto {
class Job;
}

inline constexpr int kSubstituteTries = 32;

// The samples that may replace a bad one: those that the order itself could give. It is kept as
// runs of consecutive indices, in a table that can be copied through shared memory.
class SubstitutePool {
 public:
  // The default pool has every sample.
  SubstitutePool() = default;
  explicit SubstitutePool(std::span<const uint64_t> table) : table_(table.begin(), table.end()) {}

  // `indices` must be in ascending order, with no repeats.
  static SubstitutePool Of(std::span<const uint64_t> indices);
  // Leaves out the samples that a built-in order gives no weight. In a Mix of named sources, a
  // substitute comes from the bad sample's own source. The arguments are a Plan's.
  static SubstitutePool For(const proto::Job& job, uint64_t samples,
                            std::span<const uint64_t> mix_sizes = {});

  // The table is empty for a pool that has every sample. Otherwise each run has two entries: its
  // first index, and the count of the pool's samples up to its end. It starts with an empty run,
  // whose first index is kApart if a substitute must come from the bad sample's own run.
  std::span<const uint64_t> table() const { return table_; }
  bool empty() const { return runs() == 1; }

  // Finds the sample that replaces the bad sample `key.index`, in a dataset of `samples`. Native
  // sources and Python datasets both use this, so that they choose alike.
  //
  // `try_load(index)` is called on one candidate after another, never on the bad sample, and
  // returns whether the candidate loaded. The result is the first that did, or nothing if all the
  // tries fail.
  template <typename TryLoad>
  std::optional<uint64_t> Load(const Key& key, uint64_t samples, const TryLoad& try_load) const {
    for (const uint64_t index : Candidates(key, samples)) {
      if (try_load(index)) return index;
    }
    return std::nullopt;
  }

 private:
  static constexpr uint64_t kApart = UINT64_MAX;

  std::vector<uint64_t> Candidates(const Key& key, uint64_t samples) const;
  std::vector<uint64_t> CandidatesFromOwnRun(const Key& key) const;
  void Append(uint64_t first, uint64_t count);
  bool Contains(uint64_t index) const;
  uint64_t At(uint64_t place) const;

  size_t runs() const { return table_.size() / 2; }
  uint64_t First(size_t run) const { return table_[2 * run]; }
  uint64_t CountThrough(size_t run) const { return table_[2 * run + 1]; }
  uint64_t Count(size_t run) const {
    return run == 0 ? 0 : CountThrough(run) - CountThrough(run - 1);
  }
  uint64_t size() const { return runs() == 0 ? 0 : CountThrough(runs() - 1); }

  std::vector<uint64_t> table_;
};

}  // namespace seedfeed
