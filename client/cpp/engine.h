// The protocol between the prefetcher and whatever makes batches: submit, take and drop.
// client/python/seedfeed/_engines/engine.py is the same protocol for engines written in Python.
#pragma once

#include <atomic>
#include <memory>
#include <span>

#include "common/stream/plan.h"
#include "seedfeed/error.h"

namespace seedfeed {

// A request for the batch of one step.
//
// The base class lets nanobind give back the original shared_ptr when Python passes a request to
// C++. Otherwise it would make one whose deleter takes the GIL, which aborts a thread at exit.
struct Request : std::enable_shared_from_this<Request> {
  Request(uint64_t id, Step step, bool urgent) : id(id), step(std::move(step)), urgent(urgent) {}

  uint64_t id;  // Unique within the process.
  Step step;
  bool urgent;  // The batch is wanted out of turn, before those that were requested earlier.
};
using SharedRequest = std::shared_ptr<const Request>;

inline SharedRequest NewRequest(Step step, bool urgent = false) {
  static std::atomic<uint64_t> next_id = 1;
  return std::make_shared<Request>(next_id++, std::move(step), urgent);
}

// Take was called for a request that was never submitted, or has already been taken or dropped.
class NotPending : public Error {
 public:
  NotPending() : Error("that batch is no longer being made") {}
};

template <typename Batch>
class Engine {
 public:
  virtual ~Engine() = default;

  // The number of requests that are worth submitting ahead of the trainer. It is 0 for an engine
  // that does its work within Take.
  virtual uint32_t Depth() = 0;

  // Starts making the batches. Submit and Drop must never wait.
  virtual void Submit(std::span<const SharedRequest> requests) = 0;

  // Waits for a batch. The request stops being pending when Take returns its batch or throws its
  // error. If Take is only interrupted, the request stays pending and Take may be called again.
  virtual Batch Take(const SharedRequest& request) = 0;

  // Abandons a request. Does nothing if it is not pending.
  virtual void Drop(const SharedRequest& request) = 0;
};

// Makes one batch at once, ahead of any that are being prefetched.
template <typename Batch>
Batch TakeOutOfTurn(Step step, Engine<Batch>& engine) {
  const SharedRequest request = NewRequest(std::move(step), /*urgent=*/true);
  try {
    engine.Submit({&request, 1});
    return engine.Take(request);
  } catch (...) {
    engine.Drop(request);
    throw;
  }
}

}  // namespace seedfeed
