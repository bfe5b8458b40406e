#include "client/cpp/prefetcher.h"

#include <gtest/gtest.h>

#include <random>
#include <set>

#include "common/base/job.h"

namespace seedfeed {
namespace {

struct Interrupt {};

// Its batch for a step is the step's cursor. Take can be made to fail or to be interrupted.
class FakeEngine : public Engine<Cursor> {
 public:
  enum Fault { kNone, kError, kInterrupt };

  explicit FakeEngine(uint32_t depth) : depth_(depth) {}

  uint32_t Depth() override { return depth_; }
  void Submit(std::span<const SharedRequest> requests) override {
    for (const SharedRequest& request : requests) {
      EXPECT_TRUE(pending.insert(request->id).second);
      ++submitted;
    }
  }
  Cursor Take(const SharedRequest& request) override {
    if (!pending.contains(request->id)) throw NotPending();
    const Fault fault = std::exchange(next_fault, kNone);
    if (fault == kInterrupt) throw Interrupt();
    pending.erase(request->id);
    if (fault == kError) throw Error("a bad batch");
    return request->step.at;
  }
  void Drop(const SharedRequest& request) override { pending.erase(request->id); }

  std::set<uint64_t> pending;
  size_t submitted = 0;
  Fault next_fault = kNone;

 private:
  uint32_t depth_;
};

// Like a sampler in the trainer, it can list each step only once. It fails after `count` steps.
class OneShotSteps : public Steps {
 public:
  explicit OneShotSteps(uint64_t count) : count_(count) {}

  std::vector<Step> List(const Cursor& from, size_t count, bool due) override {
    EXPECT_EQ(from.position, listed);
    std::vector<Step> steps;
    for (; steps.size() < count && listed < count_; ++listed) {
      steps.push_back({.at = {from.seed, from.epoch, listed}, .after = listed + 1});
    }
    if (steps.empty() && due) throw std::out_of_range("the sampler failed");
    return steps;
  }

  uint64_t listed = 0;

 private:
  uint64_t count_;
};

class Prefetching : public ::testing::Test {
 protected:
  void Begin() {
    std::string warning;
    progress_.End(pass_);
    pass_ = progress_.Begin({}, warning);
  }

  // Takes the next batch and advances past it. Returns nothing at the end of the epoch.
  std::optional<Cursor> Next(Steps& steps, FakeEngine& engine) {
    const auto taken = prefetcher_.Next(progress_, pass_, steps, engine);
    if (!taken) return std::nullopt;
    progress_.Advance(pass_, taken->request->step.after);
    return taken->batch;
  }

  proto::Job job_ = ParseJob(R"({"batch_size": 2})", "/");
  Plan plan_{job_, 5};
  Progress progress_{Identify(job_, 5, ""), std::nullopt, 0, false, false};
  Progress::PassId pass_ = 0;
  Prefetcher<Cursor> prefetcher_;
};

TEST_F(Prefetching, KeepsTheEngineFullAcrossEpochsAndRequestsEachStepOnce) {
  PlannedSteps steps(plan_, true, false);
  FakeEngine engine(4);
  for (uint64_t epoch = 0; epoch < 5; ++epoch) {
    Begin();
    for (const uint64_t position : {0, 2, 4}) {
      EXPECT_EQ(Next(steps, engine), (Cursor{0, epoch, position}));
      EXPECT_EQ(engine.pending.size(), 4);
    }
    EXPECT_EQ(Next(steps, engine), std::nullopt);
  }
  EXPECT_EQ(engine.submitted, 5 * 3 + 4);
}

TEST_F(Prefetching, StopsAtTheEndOfTheEpochIfAsked) {
  PlannedSteps steps(plan_, false, false);
  FakeEngine engine(8);
  Begin();
  while (Next(steps, engine)) continue;
  EXPECT_EQ(engine.submitted, 3);
}

TEST_F(Prefetching, DropsWhatAChangeOfEpochHasMadeUseless) {
  PlannedSteps steps(plan_, true, false);
  FakeEngine engine(4);
  Begin();
  Next(steps, engine);
  progress_.SetEpoch(9);
  Begin();
  EXPECT_EQ(Next(steps, engine), (Cursor{0, 9, 0}));
  EXPECT_EQ(engine.pending.size(), 4);
  prefetcher_.Clear(engine);
  EXPECT_TRUE(engine.pending.empty());
}

TEST_F(Prefetching, AnInterruptLosesNoWork) {
  PlannedSteps steps(plan_, true, false);
  FakeEngine engine(4);
  Begin();
  engine.next_fault = FakeEngine::kInterrupt;
  EXPECT_THROW(Next(steps, engine), Interrupt);
  EXPECT_EQ(Next(steps, engine), Cursor());
  EXPECT_EQ(engine.submitted, 4 + 1);
}

TEST_F(Prefetching, AnErrorDiscardsTheLaterBatches) {
  PlannedSteps steps(plan_, true, false);
  FakeEngine engine(4);
  Begin();
  engine.next_fault = FakeEngine::kError;
  EXPECT_THROW(Next(steps, engine), Error);
  EXPECT_TRUE(engine.pending.empty());
}

TEST_F(Prefetching, RunsNoSamplerAheadForAnEngineWithoutDepth) {
  OneShotSteps steps(10);
  FakeEngine engine(0);
  Begin();
  for (uint64_t taken = 1; taken <= 10; ++taken) {
    Next(steps, engine);
    EXPECT_EQ(steps.listed, taken);
  }
}

TEST_F(Prefetching, DeliversEveryStepOnceWhateverFailsAndThenTheSamplersError) {
  std::mt19937 random(1);
  for (const uint32_t depth : {0, 1, 3, 32}) {
    OneShotSteps steps(500);
    FakeEngine engine(depth);
    Begin();
    for (uint64_t position = 0; position < 500;) {
      engine.next_fault = static_cast<FakeEngine::Fault>(random() % 3);
      try {
        const auto taken = prefetcher_.Next(progress_, pass_, steps, engine);
        ASSERT_EQ(taken.value().batch.position, position);
        // Sometimes the caller fails after it has taken the batch, and does not advance.
        if (random() % 4 != 0) progress_.Advance(pass_, ++position);
      } catch (const Error&) {
      } catch (const Interrupt&) {
      }
      ASSERT_LE(engine.pending.size(), std::max(depth, 1U));
    }
    EXPECT_THROW(Next(steps, engine), std::out_of_range);
  }
}

}  // namespace
}  // namespace seedfeed
