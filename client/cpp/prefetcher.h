#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "client/cpp/engine.h"
#include "client/cpp/steps.h"
#include "common/stream/progress.h"

namespace seedfeed {

// Walks an epoch, and keeps the steps that follow the trainer's position submitted to an engine.
// Both the C++ loader and the Python loader iterate through this class, for every order and engine.
//
// The steps and the engine are passed to each call and not kept, because in Python a reference held
// here would be invisible to the garbage collector. Call Clear before changing either of them.
//
// In Python, another thread or a signal handler may call this object while Take waits or a sampler
// runs. So the queue is consistent before each call outwards, and no reference into it is held
// across one.
template <typename Batch>
class Prefetcher {
 public:
  struct Taken {
    SharedRequest request;
    Batch batch;
  };

  // Waits for the batch at a pass's cursor. At the end of the epoch it finishes the pass and
  // returns nothing. `sharers` is the number of prefetchers among which the engine's depth is
  // divided.
  //
  // The cursor does not move. The caller advances it to the step's `after` once the batch is safely
  // with the trainer. So after any error or interrupt, the next call gives the same step.
  std::optional<Taken> Next(Progress& progress, Progress::PassId pass, Steps& steps,
                            Engine<Batch>& engine, uint32_t sharers = 1) {
    const uint32_t depth = engine.Depth() / sharers;
    while (const std::optional<Cursor> at = progress.CursorOf(pass)) {
      const SharedRequest request =
          steps.EndAt(*at) ? nullptr : RequestAt(*at, depth, steps, engine);
      if (!request) {
        progress.Finish(pass);
        break;
      }
      std::optional<Batch> batch = Take(request, engine);
      if (!batch) continue;
      if (IsFirst(request)) PopFront();
      last_taken_ = request;
      // A queue is usually deep because its batches are small, and then waking the coordinator is
      // much of their cost. So the queue is refilled only when an eighth of it has been used.
      if (!steps.RunsSampler() && submitted_ + depth / 8 <= depth) {
        Submit(List(CursorAfter(*request), depth, /*due=*/false, steps), engine);
      }
      return Taken{request, std::move(*batch)};
    }
    return std::nullopt;
  }

  // Drops the submitted requests but keeps their steps, since a sampler cannot list them again.
  void Withdraw(Engine<Batch>& engine) {
    const std::vector<SharedRequest> dropped = Submitted();
    for (size_t i = 0; i < dropped.size(); ++i) queue_[i] = NewRequest(dropped[i]->step);
    submitted_ = 0;
    for (const SharedRequest& request : dropped) engine.Drop(request);
  }

  // Drops everything that has been requested.
  void Clear(Engine<Batch>& engine) {
    last_taken_.reset();
    const std::vector<SharedRequest> dropped = Submitted();
    queue_.clear();
    submitted_ = 0;
    for (const SharedRequest& request : dropped) engine.Drop(request);
  }

 private:
  static Cursor CursorAfter(const Request& request) {
    return {request.step.at.seed, request.step.at.epoch, request.step.after};
  }

  std::vector<SharedRequest> Submitted() const {
    return {queue_.begin(), queue_.begin() + static_cast<ptrdiff_t>(submitted_)};
  }

  bool IsFirst(const SharedRequest& request) const {
    return submitted_ > 0 && queue_.front() == request;
  }

  // Returns the request's batch, or nothing if the step must be requested again.
  //
  // After an error, every batch is made again. The cause may have affected the later batches too,
  // and the user may mend it before going on.
  std::optional<Batch> Take(const SharedRequest& request, Engine<Batch>& engine) {
    try {
      return engine.Take(request);
    } catch (const NotPending&) {
      // An earlier call raised a Python dataset's own exception, or another thread took the batch.
      if (IsFirst(request)) Withdraw(engine);
      return std::nullopt;
    } catch (const Error&) {
      Withdraw(engine);
      throw;
    }
  }

  void PopFront() {
    queue_.pop_front();
    if (submitted_ > 0) --submitted_;
  }

  // Returns a submitted request for the step at `at`, or null if there is no such step.
  SharedRequest RequestAt(const Cursor& at, uint32_t depth, Steps& steps, Engine<Batch>& engine) {
    if (const SharedRequest last = std::exchange(last_taken_, {}); last && last->step.at == at) {
      // The caller took this step's batch, but failed before it could advance.
      queue_.push_front(last);
      ++submitted_;
      Withdraw(engine);
    }
    // After a restore or a change of epoch, the queue starts with steps that are not wanted.
    while (!queue_.empty() && queue_.front()->step.at != at) {
      const SharedRequest unwanted = queue_.front();
      PopFront();
      engine.Drop(unwanted);
    }
    if (submitted_ > 0 && !steps.RunsSampler()) return queue_.front();
    const size_t count = List(at, std::max(depth, 1U), /*due=*/queue_.empty(), steps);
    if (count == 0) return nullptr;
    SharedRequest request = queue_.front();
    Submit(count, engine);
    return request;
  }

  // If the queue has fewer than `count` steps, appends the next `count`, starting at `from` if it
  // is empty. Returns the smaller of `count` and the queue's length.
  size_t List(const Cursor& from, size_t count, bool due, Steps& steps) {
    if (queue_.size() < count) {
      const Cursor next = queue_.empty() ? from : CursorAfter(*queue_.back());
      for (Step& step : steps.List(next, count, due)) queue_.push_back(NewRequest(std::move(step)));
    }
    return std::min(count, queue_.size());
  }

  // Makes sure that the first `count` requests in the queue have been submitted.
  void Submit(size_t count, Engine<Batch>& engine) {
    if (count <= submitted_) return;
    const std::vector<SharedRequest> fresh(queue_.begin() + static_cast<ptrdiff_t>(submitted_),
                                           queue_.begin() + static_cast<ptrdiff_t>(count));
    submitted_ = count;
    engine.Submit(fresh);
  }

  std::deque<SharedRequest> queue_;  // Requests for consecutive steps.
  size_t submitted_ = 0;             // The engine has been given this many, from the front.
  SharedRequest last_taken_;
};

}  // namespace seedfeed
