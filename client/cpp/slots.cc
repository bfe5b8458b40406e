#include "client/cpp/slots.h"

#include <algorithm>

#include "common/base/fail.h"
#include "common/ipc/layout.h"

namespace seedfeed {

Slots::Slots(SharedFd segment, uint32_t count, uint64_t slot_bytes)
    : segment_(std::move(segment)),
      slot_bytes_(slot_bytes),
      mapped_(count),
      states_(std::make_shared<std::vector<std::atomic<State>>>(count)) {}

Slots::~Slots() {
  if (fork_detector_.inherited()) return;
  for (size_t slot = 0; slot < states_->size(); ++slot) {
    if ((*states_)[slot] < kLeased) Discard(*segment_, slot * slot_bytes_, slot_bytes_);
  }
}

std::optional<uint32_t> Slots::Take() {
  const auto found = std::find(states_->begin(), states_->end(), kFree);
  if (found == states_->end()) return std::nullopt;
  *found = kRequested;
  return static_cast<uint32_t>(found - states_->begin());
}

void Slots::PutObjects(uint32_t slot, std::string_view objects) {
  if (objects.size() + sizeof(uint64_t) > slot_bytes_) {
    Fail("a batch's indices take {} bytes, which is past SEEDFEED_MAX_BATCH_BYTES", objects.size());
  }
  WriteTail(*segment_, (slot + 1) * slot_bytes_, objects);
}

std::shared_ptr<std::byte> Slots::Lease(uint32_t slot, uint64_t bytes) {
  if (bytes == 0 || bytes > slot_bytes_) Fail("the daemon sent a batch that does not fit its slot");
  Mapping& mapping = mapped_[slot];
  if (mapping.size() < bytes) {
    // The mapping has room to spare, so that batches of varying size do not each need a new one.
    mapping = Mapping(*segment_, Mapping::kReadWrite, slot * slot_bytes_,
                      std::min(2 * bytes, slot_bytes_));
  }
  (*states_)[slot] = kLeased;
  return {mapping.data(), [mapping, states = states_, slot, forks = ForkCount()](std::byte*) {
            (*states)[slot] = ForkCount() == forks ? kFree : kRetired;
          }};
}

uint32_t Slots::Count(State state) const {
  return static_cast<uint32_t>(std::count(states_->begin(), states_->end(), state));
}

bool Slots::must_copy() const { return Count(kLeased) + Count(kRetired) >= kMaxLentSlots; }

bool Slots::mostly_retired() const { return Count(kRetired) >= kMaxLentSlots - 2; }

}  // namespace seedfeed
