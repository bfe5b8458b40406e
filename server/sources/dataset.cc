#include "server/sources/dataset.h"

#include "common/base/fail.h"
#include "common/stream/substitutes.h"

namespace seedfeed {

Dataset::Dataset(const proto::Open& open, std::span<const SharedFd> segments)
    : samples_(open.samples()), replace_(open.job().on_error() == "replace") {
  if (segments.empty()) Fail("the job came without its index");
  for (const SharedFd& segment : segments) CheckConstant(*segment);
  IndexReader index(*segments[0]);
  source_ = OpenSource(open.job().source(), open.catalog(), index);
  if (segments.size() > 1) subset_ = Mapping(*segments[1], Mapping::kRead);
  const uint64_t listed =
      segments.size() > 1 ? subset_.size() / sizeof(uint64_t) : open.catalog().samples();
  if (samples_ != listed) Fail("the job claims {} samples but lists {}", samples_, listed);
}

uint64_t Dataset::Item(uint64_t index) const {
  if (index >= samples_) Fail("there is no sample {} among {}", index, samples_);
  return subset_.size() == 0 ? index : reinterpret_cast<const uint64_t*>(subset_.data())[index];
}

std::string Dataset::Name(uint64_t index) const {
  return fmt::format("sample {} ({})", index, source_->Locate(Item(index)));
}

void Dataset::WillNeed(uint64_t index, const Workspace& workspace) {
  try {
    source_->WillNeed(Item(index), workspace);
  } catch (const Error&) {
    return;  // The fault will show at the sample's turn.
  }
}

uint64_t Dataset::Load(const Key& key, std::span<std::byte* const> fields, Workspace& workspace) {
  Substitutes substitutes(key, samples_);
  std::string first_fault;
  for (std::optional<uint64_t> index = key.index; index; index = substitutes.Next()) {
    try {
      workspace.arena.Reset();
      if (workspace.trace.notes != nullptr) workspace.trace.notes->clear();
      source_->Load(Item(*index), key, fields, workspace);
      return *index;
    } catch (const BadSample& error) {
      if (first_fault.empty()) first_fault = fmt::format("{}: {}", Name(*index), error.what());
      if (!replace_) throw Error(first_fault);
    } catch (const std::bad_alloc&) {
      Fail("{}: out of memory", Name(*index));
    } catch (const Error& error) {
      Fail("{}: {}", Name(*index), error.what());
    }
  }
  Fail("{}; and no good substitute was found in {} tries", first_fault, Substitutes::kTries);
}

}  // namespace seedfeed
