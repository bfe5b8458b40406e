#pragma once

#include <deque>
#include <optional>

#include "client/cpp/daemon_client.h"

namespace seedfeed {

// Keeps the steps that follow the trainer's position in the making.
class Prefetcher {
 public:
  Prefetcher(DaemonClient& client, const proto::Job& job, Plan plan, bool across_epochs);
  Prefetcher(const Prefetcher&) = delete;
  ~Prefetcher() { Clear(); }

  // Waits for at most one slice. If `at` is not the step foreseen, it starts again from there.
  std::optional<Delivery> Poll(const Cursor& at);

  // One batch out of turn, ahead of the rest. The caller polls the client for it.
  DaemonClient::Ticket Peek(const Cursor& at) { return Submit(at, true); }

 private:
  DaemonClient::Ticket Submit(const Cursor& at, bool urgent);
  void TopUp();
  void Clear();

  DaemonClient& client_;
  Plan plan_;
  bool deal_here_;
  bool across_epochs_;
  std::deque<std::pair<Cursor, DaemonClient::Ticket>> ahead_;
  std::optional<Cursor> next_;
};

}  // namespace seedfeed
