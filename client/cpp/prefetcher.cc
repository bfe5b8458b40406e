#include "client/cpp/prefetcher.h"

#include "common/base/fail.h"

namespace seedfeed {

uint64_t CountSamples(const proto::Job& job, const Index& index) {
  const uint64_t samples = index.catalog.samples();
  for (const uint64_t item : job.subset()) {
    if (item >= samples)
      Fail("the subset has index {}, but the source has {} samples", item, samples);
  }
  return job.subset().empty() ? samples : job.subset().size();
}

proto::Open MakeOpen(const proto::Job& job, uint64_t samples) {
  proto::Open open;
  *open.mutable_job() = job;
  open.mutable_job()->clear_subset();
  if (job.sampler().has_weighted()) open.mutable_job()->clear_sampler();
  open.set_samples(samples);
  return open;
}

void OpenNative(Feed& feed, const proto::Job& job, const Index& index) {
  proto::Open open = MakeOpen(job, CountSamples(job, index));
  *open.mutable_catalog() = index.catalog;
  Fds fds{index.segment};
  if (!job.subset().empty()) {
    const auto items = std::as_bytes(std::span(job.subset().data(), job.subset().size()));
    fds.push_back(MakeConstantSegment("seedfeed-subset", std::span(&items, 1)));
  }
  feed.Open(std::move(open), std::move(fds));
}

Prefetcher::Prefetcher(Feed& feed, const proto::Job& job, uint64_t samples, bool across_epochs)
    : feed_(feed),
      plan_(job, samples),
      // A weighted order takes time that grows with the dataset, which the coordinator cannot
      // spare.
      deal_here_(job.sampler().has_weighted()),
      across_epochs_(across_epochs) {}

Feed::Ticket Prefetcher::Submit(const Cursor& at, bool urgent) {
  Feed::Request request{.at = at, .urgent = urgent};
  if (deal_here_) {
    plan_.Deal(at, request.samples);
    request.valid_rows = plan_.ValidRows(at.position);
  }
  return feed_.Submit(std::move(request));
}

void Prefetcher::TopUp() {
  while (next_ && ahead_.size() < feed_.prefetch()) {
    ahead_.emplace_back(*next_, Submit(*next_, false));
    next_->position = plan_.After(next_->position);
    if (plan_.HasStep(next_->position)) continue;
    next_ = Cursor{next_->seed, next_->epoch + 1, 0};
    if (!across_epochs_) next_.reset();
  }
}

void Prefetcher::Clear() {
  for (const auto& [at, ticket] : ahead_) feed_.Drop(ticket);
  ahead_.clear();
}

std::optional<Delivery> Prefetcher::Poll(const Cursor& at) {
  if (ahead_.empty() || ahead_.front().first != at) {
    Clear();
    next_ = at;
    TopUp();
  }
  try {
    std::optional<Delivery> delivery = feed_.Poll(ahead_.at(0).second);
    if (delivery) {
      ahead_.pop_front();
      TopUp();
      feed_.Flush();
    }
    return delivery;
  } catch (const Error&) {
    Clear();
    throw;
  }
}

}  // namespace seedfeed
