#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/connection.h"
#include "client/cpp/meter.h"
#include "client/cpp/slots.h"
#include "common/ipc/duplex.h"
#include "common/ipc/fields.h"
#include "common/stream/plan.h"

namespace seedfeed {

// A scanned source. The client keeps it, so a restarted daemon serves the same samples at once.
struct Index {
  proto::Catalog catalog;
  SharedFd segment;
};

struct OpenRequest {
  proto::Open open;
  Fds fds;
};

// A batch, in its slot.
struct Delivery {
  std::shared_ptr<std::byte> memory;
  uint64_t bytes;
  uint32_t rows;
  bool must_copy;  // The trainer holds too many slots to keep this one.
};

// One batch could not be made. The others are not affected.
class BadBatch : public Error {
 public:
  using Error::Error;
};

// Asks a daemon for batches. It remembers what it has asked for, so that when the daemon dies it
// finds or starts another and asks again. For one thread at a time.
class DaemonClient {
 public:
  using Ticket = uint64_t;

  struct Request {
    Cursor at;
    std::vector<Sample> samples = {};  // Empty: those that the job's plan has at `at`.
    uint32_t valid_rows = 0;           // With `samples` only.
    bool urgent = false;
  };

  explicit DaemonClient(Endpoint endpoint);
  DaemonClient(const DaemonClient&) = delete;

  Index Scan(const proto::Source& source);

  // Starts a job in place of the last. Tickets stay good.
  void Open(OpenRequest request);
  uint32_t prefetch() const { return prefetch_; }
  const BatchLayout& layout() const { return layout_; }

  Ticket Submit(Request request);
  void Drop(Ticket ticket);
  // Waits for at most one slice. A delivery or a BadBatch uses up the ticket.
  std::optional<Delivery> Poll(Ticket ticket);
  // Sends what has been submitted or dropped. Poll does so too.
  void Flush();

  // With this client's job, or with all the daemon's.
  proto::Status Status(bool all_jobs = false);
  uint32_t daemon_restarts() const { return daemon_restarts_; }

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  struct Entry {
    Ticket ticket;
    Request request;
    std::optional<uint32_t> slot = {};  // Set once the request is in the ring.
    std::optional<ReadyRecord> ready = {};
    std::string error = {};
    bool dropped = false;
    bool cancel_sent = false;
  };
  struct Channel {
    Channel(const proto::Opened& opened, const Fds& fds);
    Duplex duplex;
    Slots slots;
  };

  // Runs `action` on a live connection with the job open, again if the daemon is lost meanwhile.
  template <typename Action>
  auto Connected(const Action& action);
  void Connect();
  void OpenChannel();
  void CloseChannel();
  void SendRequests();
  void ReadReady();
  std::deque<Entry>::iterator Find(Ticket ticket);

  Endpoint endpoint_;
  ForkDetector fork_detector_;
  std::optional<proto::ToDaemon> open_;
  Fds open_fds_;
  uint32_t prefetch_ = 0;
  BatchLayout layout_;

  std::optional<Channel> channel_;
  std::optional<Connection> connection_;  // Ends first, and with it all writing to the slots.
  bool has_connected_ = false;
  TrainerMeter meter_;
  uint32_t daemon_restarts_ = 0;
  int deaths_since_delivery_ = 0;

  std::deque<Entry> entries_;
  Ticket next_ticket_ = 1;
};

}  // namespace seedfeed
