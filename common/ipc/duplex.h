#pragma once

#include <span>

#include "common/ipc/fd.h"
#include "common/ipc/ring.h"
#include "common/ipc/segment.h"

namespace seedfeed {

// One end of a pair of rings, one in each direction. Each ring has a doorbell, which is an eventfd.
// A writer rings it only if the reader has said that it is asleep, so a busy pair makes no system
// calls.
class Duplex {
 public:
  static constexpr size_t kFds = 3;

  // Creates the segment and returns the coordinator's end. `for_peer` receives the descriptors that
  // the other end passes to Join.
  static Duplex Create(uint64_t ring_bytes, Fds& for_peer);
  // Returns the client's or the worker's end.
  static Duplex Join(std::span<const SharedFd> fds);

  // Returns false if the ring is full.
  template <typename Head, typename Item = char>
  bool Send(const Head& head, std::span<const Item> tail = {}) {
    if (!writer_.Push(std::as_bytes(std::span(&head, 1)), std::as_bytes(tail))) return false;
    if (writer_.ReaderAsleep()) Ring(*their_doorbell_);
    return true;
  }

  const Record* Receive() { return reader_.Pop(); }

  // To wait for a record, call MaySleep(). If it returns true, poll doorbell() and then call
  // ClearDoorbell().
  bool MaySleep() { return reader_.MaySleep(); }
  int doorbell() const { return doorbell_->get(); }
  const SharedFd& shared_doorbell() const { return doorbell_; }
  void ClearDoorbell();
  // Makes this end's doorbell readable, so that the event loop returns to a ring that it did not
  // empty.
  void RingOwnDoorbell() { Ring(*doorbell_); }
  static void Ring(const Fd& doorbell);

  WorkerStatus& worker() const { return header().worker; }
  TrainerStatus& trainer() const { return header().trainer; }

 private:
  Duplex(std::span<const SharedFd> fds, bool coordinator);
  DuplexHeader& header() const { return *reinterpret_cast<DuplexHeader*>(mapping_.data()); }
  std::span<std::byte> Bytes(bool to_coordinator) const;

  Mapping mapping_;
  SharedFd doorbell_;
  SharedFd their_doorbell_;
  RingReader reader_;
  RingWriter writer_;
};

}  // namespace seedfeed
