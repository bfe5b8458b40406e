// Carries a job's SubstitutePool to its workers, as the last of the descriptors that open the job.
#pragma once

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/ipc/segment.h"
#include "common/stream/substitutes.h"
#include "proto/control.pb.h"

namespace seedfeed {

inline void AttachSubstitutes(const SubstitutePool& pool, proto::Open& open, Fds& fds) {
  const std::span<const std::byte> table = std::as_bytes(pool.table());
  if (table.empty()) return;
  if (open.has_substitutes_hash()) fds.pop_back();
  open.set_substitutes_hash(Hash().Bytes(table.data(), table.size()).value());
  fds.push_back(MakeConstantSegment("seedfeed-substitutes", std::span(&table, 1)));
}

inline SubstitutePool ReadSubstitutes(const proto::Open& open, std::span<const SharedFd> fds) {
  if (!open.has_substitutes_hash()) return {};
  if (fds.empty()) Fail("the job came without its substitutes");
  const Mapping table(*fds.back(), Mapping::kRead);
  return SubstitutePool(
      {reinterpret_cast<const uint64_t*>(table.data()), table.size() / sizeof(uint64_t)});
}

}  // namespace seedfeed
