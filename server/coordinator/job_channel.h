#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "common/ipc/duplex.h"

namespace seedfeed {

// The coordinator's end of the rings and slots that it shares with one client. The client is not
// trusted: a method throws Error if the client has broken the rules in layout.h.
class JobChannel {
 public:
  using OnRequest = std::function<void(const RequestRecord&, std::span<const Sample>)>;

  // A request may list at most `max_rows` samples.
  JobChannel(uint32_t slots, uint64_t slot_bytes, uint32_t max_rows);

  // Returns the descriptors to send to the client. Call it once.
  Fds TakeClientFds() { return std::move(client_fds_); }
  const SharedFd& slots() const { return slots_; }
  const TrainerStatus& trainer() const { return duplex_.trainer(); }

  // Call ReadRequests when this descriptor is readable.
  int doorbell() const { return duplex_.doorbell(); }
  // Calls `on_request` for each new request or cancellation. A request's slot stays taken until
  // Answer is called for it.
  void ReadRequests(const OnRequest& on_request);
  void Answer(uint32_t slot, const ReadyRecord& ready, std::string_view error);

 private:
  uint32_t max_rows_;
  SharedFd slots_;
  Fds client_fds_;
  Duplex duplex_;
  std::vector<bool> slot_taken_;
};

}  // namespace seedfeed
