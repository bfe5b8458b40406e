#include "common/ipc/duplex.h"

#include <sys/eventfd.h>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

SharedFd MakeDoorbell() {
  Fd fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!fd) FailErrno("cannot create an eventfd");
  return Share(std::move(fd));
}

}  // namespace

Duplex Duplex::Create(uint64_t ring_bytes, Fds& for_peer) {
  const uint64_t bytes = sizeof(DuplexHeader) + 2 * ring_bytes;
  for_peer = {MakeSegment("seedfeed-rings", bytes), MakeDoorbell(), MakeDoorbell()};
  Reserve(*for_peer[0], 0, sizeof(DuplexHeader));
  Duplex duplex(for_peer, true);
  duplex.MaySleep();
  return duplex;
}

Duplex Duplex::Join(std::span<const SharedFd> fds) {
  if (fds.size() < kFds || SegmentSize(*fds[0]) < sizeof(DuplexHeader) + 2 * sizeof(uint32_t)) {
    Fail("the daemon did not send its rings");
  }
  return {fds, false};
}

Duplex::Duplex(std::span<const SharedFd> fds, bool coordinator)
    : mapping_(*fds[0], Mapping::kReadWrite),
      doorbell_(fds[coordinator ? 1 : 2]),
      their_doorbell_(fds[coordinator ? 2 : 1]),
      reader_(coordinator ? header().to_coordinator : header().from_coordinator,
              Bytes(coordinator)),
      writer_(coordinator ? header().from_coordinator : header().to_coordinator,
              Bytes(!coordinator)) {}

std::span<std::byte> Duplex::Bytes(bool to_coordinator) const {
  const uint64_t size = (mapping_.size() - sizeof(DuplexHeader)) / 2;
  return {mapping_.data() + sizeof(DuplexHeader) + (to_coordinator ? 0 : size), size};
}

void Duplex::Ring(const Fd& doorbell) { eventfd_write(doorbell.get(), 1); }

void Duplex::ClearDoorbell() {
  eventfd_t count = 0;
  eventfd_read(doorbell(), &count);
}

}  // namespace seedfeed
