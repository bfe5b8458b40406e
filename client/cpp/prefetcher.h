#pragma once

#include <deque>
#include <optional>

#include "client/cpp/feed.h"

namespace seedfeed {

// Keeps the steps that follow the trainer's position in the making.
class Prefetcher {
 public:
  Prefetcher(Feed& feed, const proto::Job& job, Plan plan, bool across_epochs);
  Prefetcher(const Prefetcher&) = delete;
  ~Prefetcher() { Clear(); }

  // Waits for at most one slice. If `at` is not the step foreseen, it starts again from there.
  std::optional<Delivery> Poll(const Cursor& at);

  // One batch out of turn, ahead of the rest. The caller polls the feed for it.
  Feed::Ticket Peek(const Cursor& at) { return Submit(at, true); }

 private:
  Feed::Ticket Submit(const Cursor& at, bool urgent);
  void TopUp();
  void Clear();

  Feed& feed_;
  Plan plan_;
  bool deal_here_;
  bool across_epochs_;
  std::deque<std::pair<Cursor, Feed::Ticket>> ahead_;
  std::optional<Cursor> next_;
};

}  // namespace seedfeed
