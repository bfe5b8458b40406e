#pragma once

#include <vector>

#include "common/stream/plan.h"

namespace seedfeed {

// Tells the prefetcher which steps come next. PlannedSteps does that for a built-in order, and
// client/python/seedfeed/_orders/sampler_steps.py for a sampler that runs in the trainer.
class Steps {
 public:
  virtual ~Steps() = default;

  // Returns true if List runs a user's sampler. Such a sampler may react to training, so it is run
  // as late as possible: when a batch is asked for, and not when the previous one is handed over.
  virtual bool RunsSampler() const { return true; }

  // Returns true if the epoch is known to have no step at `at`.
  virtual bool EndAt(const Cursor& /*at*/) const { return false; }

  // Returns consecutive steps, starting at `from`. It returns at least `count` if there are that
  // many. `due` means that the trainer is waiting for the first of them. A sampler's error is
  // thrown only then, so that it reaches the trainer after the batches that came before it.
  virtual std::vector<Step> List(const Cursor& from, size_t count, bool due) = 0;
};

class PlannedSteps : public Steps {
 public:
  // `plan` must outlive this object. With `across_epochs`, the last step of an epoch is followed by
  // the first of the next. `with_samples` is for an engine that has no Plan of its own.
  PlannedSteps(Plan& plan, bool across_epochs, bool with_samples)
      : plan_(plan), across_epochs_(across_epochs), with_samples_(with_samples) {}

  bool RunsSampler() const override { return false; }
  bool EndAt(const Cursor& at) const override { return !plan_.HasStep(at.position); }

  std::vector<Step> List(const Cursor& from, size_t count, bool /*due*/) override {
    std::vector<Step> steps;
    for (Cursor at = from; steps.size() < count; at.position = steps.back().after) {
      if (EndAt(at) && across_epochs_) at = {at.seed, at.epoch + 1, 0};
      if (EndAt(at)) break;
      steps.push_back(plan_.StepAt(at, with_samples_));
    }
    return steps;
  }

 private:
  Plan& plan_;
  bool across_epochs_;
  bool with_samples_;
};

}  // namespace seedfeed
