#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/connection.h"
#include "client/cpp/engine.h"
#include "client/cpp/meter.h"
#include "client/cpp/open_request.h"
#include "client/cpp/slots.h"
#include "common/ipc/duplex.h"
#include "common/ipc/fields.h"

namespace seedfeed {

// A finished batch in its slot.
struct Delivery {
  std::shared_ptr<std::byte> memory;  // The slot is not reused while any copy of this lives.
  uint64_t bytes;
  uint32_t rows;
  bool must_copy;  // The trainer already holds too many slots, so it must be given a copy.
};

// One batch could not be made. Other batches are not affected.
class BadBatch : public Error {
 public:
  using Error::Error;
};

// The engine that has a daemon make the batches. It remembers its job and its pending requests, so
// when the daemon dies it finds or starts another and repeats them. It is not thread-safe.
class DaemonClient : public Engine<Delivery> {
 public:
  // Connects at first use, not here.
  explicit DaemonClient(Endpoint endpoint);
  DaemonClient(const DaemonClient&) = delete;

  // Has the daemon list a source's samples.
  ScanResult Scan(const proto::Source& source);

  // Opens a job, which replaces any earlier one. Pending requests are repeated for the new job.
  void Open(OpenRequest request);
  // Lets a Python job's workers go, and keeps the job for its status. It starts no daemon and waits
  // for none to come back.
  void DismissWorkers();
  const BatchLayout& layout() const { return layout_; }

  uint32_t Depth() override { return prefetch_; }
  // Submit and Drop never wait.
  void Submit(std::span<const SharedRequest> requests) override;
  void Drop(const SharedRequest& request) override;
  // Throws BadBatch if the batch could not be made.
  Delivery Take(const SharedRequest& request) override;
  // Like Take, but returns nothing if the batch has not come within kWaitSliceMilliseconds.
  std::optional<Delivery> Poll(const SharedRequest& request);
  // Any thread may ring this doorbell to end a Poll early. It is null while no job is open.
  SharedFd doorbell() const { return channel_ ? channel_->duplex.shared_doorbell() : nullptr; }

  // Returns the daemon's status, with this client's job or with all of the daemon's jobs.
  proto::Status Status(bool all_jobs = false);
  uint32_t daemon_restarts() const { return daemon_restarts_; }

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  struct Entry {
    SharedRequest request;
    std::optional<uint32_t> slot = {};  // Set once the request is in the ring.
    std::optional<ReadyRecord> ready = {};
    std::string error = {};
    bool dropped = false;  // A dropped entry stays until the coordinator has given its slot back.
    bool cancel_sent = false;
  };
  // The rings and slots of the open job.
  struct Channel {
    Channel(const proto::Opened& opened, const Fds& fds);
    Duplex duplex;
    Slots slots;
  };

  // Connects and opens the job if need be, then runs `action`. If the daemon dies meanwhile, all of
  // that is repeated.
  template <typename Action>
  auto Connected(const Action& action);
  void Connect();
  void OpenChannel();
  void CloseChannel();
  void SendRequests();
  void ReadReady();
  std::deque<Entry>::iterator Find(uint64_t id);

  Endpoint endpoint_;
  ForkDetector fork_detector_;
  std::optional<proto::ToDaemon> open_;
  Fds open_fds_;
  uint32_t prefetch_ = 0;
  BatchLayout layout_;

  std::optional<Channel> channel_;
  // Declared after channel_ so that it is destroyed first, which stops all writing to the slots.
  std::optional<Connection> connection_;
  bool has_connected_ = false;
  TrainerMeter meter_;
  uint32_t daemon_restarts_ = 0;
  int deaths_since_delivery_ = 0;

  std::deque<Entry> entries_;
};

}  // namespace seedfeed
