#pragma once

#include <span>

#include "common/ipc/fd.h"
#include "common/ipc/ring.h"
#include "common/ipc/segment.h"

namespace seedfeed {

// One end of a pair of rings and their doorbells. A doorbell is an eventfd and only a hint: it is
// rung when the reader says that it sleeps, so a busy pair makes no system calls.
class Duplex {
 public:
  static constexpr size_t kFds = 3;

  // The coordinator's end, on a fresh segment. `for_peer` gets what the other end is made from.
  static Duplex Create(uint64_t ring_bytes, Fds& for_peer);
  // The client's or the worker's end.
  static Duplex Join(std::span<const SharedFd> fds);

  // False if the ring is full.
  template <typename Head, typename Item = char>
  bool Send(const Head& head, std::span<const Item> tail = {}) {
    if (!writer_.Push(std::as_bytes(std::span(&head, 1)), std::as_bytes(tail))) return false;
    if (writer_.ReaderAsleep()) Ring(*their_doorbell_);
    return true;
  }

  const Record* Receive() { return reader_.Pop(); }

  // To sleep: if MaySleep(), poll doorbell(), then ClearDoorbell().
  bool MaySleep() { return reader_.MaySleep(); }
  int doorbell() const { return doorbell_->get(); }
  void ClearDoorbell();
  // Makes this end's doorbell readable, to come back to a ring that was not emptied.
  void RingOwnDoorbell() { Ring(*doorbell_); }

  WorkerStatus& worker() const { return header().worker; }
  TrainerStatus& trainer() const { return header().trainer; }

 private:
  Duplex(std::span<const SharedFd> fds, bool coordinator);
  DuplexHeader& header() const { return *reinterpret_cast<DuplexHeader*>(mapping_.data()); }
  std::span<std::byte> Bytes(bool to_coordinator) const;
  static void Ring(const Fd& doorbell);

  Mapping mapping_;
  SharedFd doorbell_;
  SharedFd their_doorbell_;
  RingReader reader_;
  RingWriter writer_;
};

}  // namespace seedfeed
