#include "common/stream/substitutes.h"

#include <algorithm>

#include "common/base/job.h"
#include "common/base/search.h"

namespace seedfeed {

SubstitutePool SubstitutePool::Of(std::span<const uint64_t> indices) {
  SubstitutePool pool;
  pool.table_ = {0, 0};
  for (const uint64_t index : indices) pool.Append(index, 1);
  return pool;
}

SubstitutePool SubstitutePool::For(const proto::Job& job, uint64_t samples,
                                   std::span<const uint64_t> mix_sizes) {
  if (job.on_error() != "replace") return {};
  // A sample from outside the batch could be too long for it.
  if (job.sampler().has_buckets()) return Of({});
  if (mix_sizes.empty() && !job.sampler().has_weighted()) return {};
  if (IsNamed(job.source().mix())) {
    SubstitutePool pool;
    pool.table_ = {kApart, 0};
    for (const uint64_t size : mix_sizes) {
      pool.table_.insert(pool.table_.end(), {pool.size(), pool.size() + size});
    }
    return pool;
  }
  const auto& weights =
      mix_sizes.empty() ? job.sampler().weighted().weights() : job.source().mix().weights();
  SubstitutePool pool = Of({});
  uint64_t first = 0;
  for (int part = 0; part < weights.size(); ++part) {
    const uint64_t count = part < std::ssize(mix_sizes) ? mix_sizes[part] : 1;
    if (weights[part] > 0) pool.Append(first, count);
    first += count;
  }
  return pool.size() == samples ? SubstitutePool() : pool;
}

void SubstitutePool::Append(uint64_t first, uint64_t count) {
  const size_t last = runs() - 1;
  if (last == 0 || First(last) + Count(last) != first) table_.insert(table_.end(), {first, size()});
  table_.back() += count;
}

bool SubstitutePool::Contains(uint64_t index) const {
  if (runs() == 0) return true;
  const size_t run = LastPlace(runs(), [&](size_t it) { return First(it) <= index; });
  return index - First(run) < Count(run);
}

uint64_t SubstitutePool::At(uint64_t place) const {
  const size_t before = LastPlace(runs() - 1, [&](size_t it) { return CountThrough(it) <= place; });
  return First(before + 1) + (place - CountThrough(before));
}

std::vector<uint64_t> SubstitutePool::CandidatesFromOwnRun(const Key& key) const {
  const size_t run =
      LastPlace(runs(), [&](size_t it) { return it == 0 || First(it) <= key.index; });
  Draws draws(key, Purpose(kSubstituteKind));
  std::vector<uint64_t> candidates;
  for (int tries = 0; Count(run) > 1 && tries < kSubstituteTries; ++tries) {
    const uint64_t drawn = First(run) + draws.Below(Count(run) - 1);
    candidates.push_back(drawn < key.index ? drawn : drawn + 1);
  }
  return candidates;
}

std::vector<uint64_t> SubstitutePool::Candidates(const Key& key, uint64_t samples) const {
  if (runs() > 0 && First(0) == kApart) return CandidatesFromOwnRun(key);
  Draws draws(key, Purpose(kSubstituteKind));
  std::vector<uint64_t> candidates;
  for (int tries = 0; samples > 1 && tries < kSubstituteTries; ++tries) {
    const uint64_t drawn = draws.Below(samples - 1);
    const uint64_t index = drawn < key.index ? drawn : drawn + 1;
    if (Contains(index)) candidates.push_back(index);
  }
  // The candidates that fell outside the pool are drawn again, from within it.
  for (auto tries = std::ssize(candidates); runs() > 1 && tries < kSubstituteTries; ++tries) {
    const uint64_t index = At(draws.Below(size()));
    if (index != key.index) candidates.push_back(index);
  }
  return candidates;
}

}  // namespace seedfeed
