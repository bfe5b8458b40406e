#include "client/cpp/prefetcher.h"

namespace seedfeed {

Prefetcher::Prefetcher(DaemonClient& client, const proto::Job& job, Plan plan, bool across_epochs)
    : client_(client),
      plan_(std::move(plan)),
      // A weighted order takes time that grows with the dataset, which the coordinator cannot
      // spare.
      deal_here_(job.sampler().has_weighted()),
      across_epochs_(across_epochs) {}

DaemonClient::Ticket Prefetcher::Submit(const Cursor& at, bool urgent) {
  DaemonClient::Request request{.at = at, .urgent = urgent};
  if (deal_here_) {
    plan_.Deal(at, request.samples);
    request.valid_rows = plan_.ValidRows(at.position);
  }
  return client_.Submit(std::move(request));
}

void Prefetcher::TopUp() {
  // A deep queue is of small batches, and for those waking the coordinator is much of the cost.
  if (ahead_.size() + client_.prefetch() / 8 > client_.prefetch()) return;
  while (next_ && ahead_.size() < client_.prefetch()) {
    ahead_.emplace_back(*next_, Submit(*next_, false));
    next_->position = plan_.After(next_->position);
    if (plan_.HasStep(next_->position)) continue;
    next_ = Cursor{next_->seed, next_->epoch + 1, 0};
    if (!across_epochs_) next_.reset();
  }
}

void Prefetcher::Clear() {
  for (const auto& [at, ticket] : ahead_) client_.Drop(ticket);
  ahead_.clear();
}

std::optional<Delivery> Prefetcher::Poll(const Cursor& at) {
  if (ahead_.empty() || ahead_.front().first != at) {
    Clear();
    next_ = at;
    TopUp();
  }
  try {
    std::optional<Delivery> delivery = client_.Poll(ahead_.at(0).second);
    if (delivery) {
      ahead_.pop_front();
      TopUp();
      client_.Flush();
    }
    return delivery;
  } catch (const Error&) {
    Clear();
    throw;
  }
}

}  // namespace seedfeed
