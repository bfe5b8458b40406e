#include "common/stream/progress.h"

#include "common/base/job.h"
#include "tests/support/errors.h"

namespace seedfeed {
namespace {

using ::testing::HasSubstr;

// A Progress that runs one pass at a time, as the C++ loader's does.
class OnePass : public Progress {
 public:
  explicit OnePass(const proto::Job& job, uint64_t samples, std::string_view dataset)
      : Progress(Identify(job, samples, dataset), samples, job.seed(), job.has_seed(),
                 job.world_size() > 1) {}

  std::string Begin() {
    std::string warning;
    End(followed());
    Progress::Begin({}, warning);
    return warning;
  }
  void Advance(uint64_t position) { Progress::Advance(followed(), position); }
  void Finish() { Progress::Finish(followed()); }
  std::optional<Cursor> cursor() const { return CursorOf(followed()); }
  Cursor Saved() const { return Progress::Saved().at; }
  std::string State(const Cursor& at) const {
    return Bookmark{Progress::Saved().identity, at}.Json();
  }
};

OnePass MakeProgress(std::string_view json = "{}", uint64_t samples = 10,
                     std::string_view dataset = "d") {
  return OnePass(ParseJob(json, "/"), samples, dataset);
}

std::string StateAt(uint64_t epoch, uint64_t position) {
  return MakeProgress().State({5, epoch, position});
}

TEST(Progress, AnAbandonedEpochIsNotResumed) {
  OnePass progress = MakeProgress();
  EXPECT_EQ(progress.Begin(), "");
  progress.Advance(4);
  EXPECT_EQ(progress.Saved(), (Cursor{0, 0, 4}));
  EXPECT_EQ(progress.Begin(), "");
  EXPECT_EQ(progress.cursor(), (Cursor{0, 1, 0}));
  progress.Finish();
  EXPECT_EQ(progress.Saved(), (Cursor{0, 2, 0}));
}

TEST(Progress, SeveralRanksAreWarnedOfAnAbandonedEpochUnlessTheyChoseTheNext) {
  OnePass progress = MakeProgress(R"({"world_size": 2})");
  progress.Begin();
  progress.Advance(4);
  EXPECT_THAT(progress.Begin(), HasSubstr("epoch 0 was abandoned"));
  progress.SetEpoch(2);
  EXPECT_EQ(progress.Begin(), "");
  progress.Advance(10);
  EXPECT_EQ(progress.Begin(), "");
}

TEST(Progress, SetEpochKeepsARestoredPositionOnlyInItsOwnEpoch) {
  OnePass progress = MakeProgress();
  progress.Restore(StateAt(3, 6));
  progress.SetEpoch(4);
  EXPECT_EQ(progress.Saved(), (Cursor{5, 4, 0}));
  progress.SetEpoch(3);
  progress.Begin();
  EXPECT_EQ(progress.cursor(), (Cursor{5, 3, 6}));
  progress.SetEpoch(3);
  progress.Begin();
  EXPECT_EQ(progress.cursor(), (Cursor{5, 3, 0}));
}

TEST(Progress, DiscardingARestoredPositionDrawsAWarning) {
  const auto warning = [](uint64_t position, uint64_t chosen) {
    OnePass progress = MakeProgress();
    progress.Restore(StateAt(3, position));
    progress.SetEpoch(chosen);
    return progress.Begin();
  };
  EXPECT_THAT(warning(6, 4), HasSubstr("set_epoch(4) discards"));
  EXPECT_THAT(warning(0, 0), HasSubstr("position 0 of epoch 3"));
  EXPECT_THAT(warning(10, 0), HasSubstr("position 10 of epoch 3"));
  EXPECT_EQ(warning(6, 3) + warning(0, 3) + warning(10, 4), "");
}

TEST(Progress, SetEpochDoesNotDisturbTheRunningPass) {
  OnePass progress = MakeProgress();
  progress.Begin();
  progress.SetEpoch(7);
  progress.Advance(2);
  EXPECT_EQ(progress.Saved(), (Cursor{0, 0, 2}));
  progress.Finish();
  EXPECT_EQ(progress.Saved(), (Cursor{0, 7, 0}));
}

TEST(Progress, AForeignStateIsRefusedWithBothValuesAndChangesNothing) {
  const std::string state = StateAt(1, 2);
  EXPECT_ERROR(MakeProgress("{}", 11).Restore(state), "for 10 samples, this dataset has 11");
  EXPECT_ERROR(MakeProgress("{}", 10, "e").Restore(state),
               R"(its fingerprint\(\) was \(d\) and is \(e\)$)");
  EXPECT_ERROR(MakeProgress(R"({"seed": 6})").Restore(state), "seed 5.*seed 6");
  EXPECT_ERROR(MakeProgress(R"({"sampler": {"shuffle": {}}})").Restore(state),
               "sequential.*shuffled");
  OnePass progress = MakeProgress();
  EXPECT_ERROR(progress.Restore(StateAt(1, 11)), "position 11 .* 10");
  for (const char* damaged : {"", "{}", "[]", "null", R"({"epoch": 1})", R"({"model": {}})"}) {
    EXPECT_ERROR(progress.Restore(damaged), "damaged or not Seedfeed's") << damaged;
  }
  for (size_t size = 0; size < state.size(); ++size) {
    EXPECT_ERROR(progress.Restore(state.substr(0, size)), "^cannot resume[^\n]*$");
  }
  EXPECT_EQ(progress.Saved(), Cursor());
}

TEST(Progress, OnlyARealChangeOfTransformDrawsAWarning) {
  const auto with = [](const std::string& op) {
    return MakeProgress(R"({"source": {"transform": [{"random_resized_crop": )" + op + "}]}}");
  };
  const std::string state = with(R"({"size": [8]})").State({});
  EXPECT_EQ(with(R"({"size": [8, 8], "scale": [0.08, 1], "antialias": true})").Restore(state), "");
  EXPECT_THAT(with(R"({"size": [8], "scale": [0.5, 1]})").Restore(state), HasSubstr("transform"));
}

TEST(Progress, TheLargestStateIsSmallAndKeepsEveryBit) {
  const Cursor far{UINT64_MAX, UINT64_MAX - 1, kMaxSamples - 1};
  OnePass progress = MakeProgress("{}", kMaxSamples);
  const std::string state = progress.State(far);
  EXPECT_LT(state.size(), 1024);
  EXPECT_THAT(state, HasSubstr(R"("seed":"18446744073709551615")"));
  progress.Restore(state);
  EXPECT_EQ(progress.Saved(), far);
}

Progress::PassId Begin(Progress& progress, const Progress::Origin& origin = {}) {
  std::string warning;
  const Progress::PassId id = progress.Begin(origin, warning);
  EXPECT_EQ(warning, "");
  return id;
}

TEST(Progress, APeekLeavesTheRunAsItFoundIt) {
  Progress progress = MakeProgress();
  const Progress::PassId host = Begin(progress);
  std::vector<uint64_t> peeked;
  for (uint64_t position = 2; position < 8; position += 2) {
    progress.Advance(host, position);
    const Progress::PassId peek = Begin(progress);
    peeked.push_back(progress.CursorOf(peek).value_or(Cursor{}).epoch);
    progress.Advance(peek, 2);
    progress.End(peek);
    EXPECT_EQ(progress.Saved().at, (Cursor{0, 0, position}));
  }
  EXPECT_THAT(peeked, ::testing::Each(::testing::Ne(0U)));
  EXPECT_NE(peeked[1], peeked[2]);
  progress.Finish(host);
  EXPECT_EQ(progress.Upcoming({}), (Cursor{0, 1, 0}));
}

TEST(Progress, PassesMadeTogetherAreAllRestored) {
  Progress progress = MakeProgress();
  const Progress::PassId left = Begin(progress, {.group = 1, .awaited = true});
  progress.Advance(left, 2);
  const Progress::PassId right = Begin(progress, {.group = 1});
  progress.Advance(right, 2);
  progress.Advance(left, 4);
  EXPECT_EQ(MainEpoch(progress.CursorOf(right).value_or(Cursor{0, 9}).epoch), 0U);

  Progress resumed = MakeProgress();
  resumed.Restore(progress.Saved().Json());
  EXPECT_EQ(resumed.CursorOf(Begin(resumed, {.group = 1, .awaited = true})),
            progress.CursorOf(left));
  EXPECT_EQ(resumed.CursorOf(Begin(resumed, {.group = 1})), progress.CursorOf(right));
}

TEST(Job, DeepNestingIsRefused) {
  std::string json;
  for (int depth = 0; depth < 100'000; ++depth) json += R"({"source":)";
  EXPECT_ERROR(ParseJob(json, "/"), "invalid job");
  EXPECT_ERROR(ParseJob(R"({"subset":)" + std::string(100'000, '['), "/"), "invalid job");
}

}  // namespace
}  // namespace seedfeed
