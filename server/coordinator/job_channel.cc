#include "server/coordinator/job_channel.h"

#include <algorithm>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// A ring must hold an error for every slot, and two of the largest requests.
uint64_t JobRingBytes(uint32_t slots, uint32_t max_rows) {
  return std::max(slots * RingBytes(sizeof(ReadyRecord) + kMaxErrorBytes),
                  2 * RingBytes(sizeof(RequestRecord) + max_rows * sizeof(Sample)));
}

}  // namespace

JobChannel::JobChannel(uint32_t slots, uint64_t slot_bytes, uint32_t max_rows)
    : max_rows_(max_rows),
      slots_(MakeSegment("seedfeed-slots", slots * slot_bytes)),
      duplex_(Duplex::Create(JobRingBytes(slots, max_rows), client_fds_)),
      slot_taken_(slots) {
  client_fds_.push_back(slots_);
}

void JobChannel::ReadRequests(const OnRequest& on_request) {
  duplex_.ClearDoorbell();
  // The loop is bounded, so that a client that never stops writing cannot starve the others.
  for (size_t taken = 0; taken < slot_taken_.size(); ++taken) {
    const Record* record = duplex_.Receive();
    if (record == nullptr) break;
    const auto request = record->head<RequestRecord>();
    const std::span<const Sample> samples = record->items<RequestRecord, Sample>();
    if (request.kind != RequestKind::kCancel) {
      if (request.slot >= slot_taken_.size() || slot_taken_[request.slot]) {
        Fail("the client asked for a batch in slot {}, which is not free", request.slot);
      }
      if (samples.size() > max_rows_) {
        Fail("the client asked for {} rows in a batch of {}", samples.size(), max_rows_);
      }
      slot_taken_[request.slot] = true;
    }
    on_request(request, samples);
  }
  if (!duplex_.MaySleep()) duplex_.RingOwnDoorbell();
}

void JobChannel::Answer(uint32_t slot, const ReadyRecord& ready, std::string_view error) {
  slot_taken_[slot] = false;
  if (!duplex_.Send(ready, std::span<const char>(error.substr(0, kMaxErrorBytes)))) {
    Fail("the client does not read its ring");
  }
}

}  // namespace seedfeed
