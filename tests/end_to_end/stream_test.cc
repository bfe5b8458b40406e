#include <random>
#include <set>

#include "fixture.h"

namespace seedfeed {
namespace {

class Stream : public EndToEnd {
 protected:
  // Runs every rank from `state` to the end of epoch 1, and interleaves their rows in stream order.
  Rows PullWorld(int world, int batch, const std::function<Loader(const std::string&)>& open,
                 const std::string& state = "") {
    std::map<std::pair<uint64_t, uint64_t>, uint64_t> by_place;
    std::set<std::vector<std::string>> states;
    for (int rank = 0; rank < world; ++rank) {
      Loader loader = open(
          fmt::format(R"("batch_size": {}, "world_size": {}, "rank": {})", batch, world, rank));
      if (!state.empty()) loader.Restore(state);
      std::vector<std::string> own;
      while (loader.epoch() < 2) {
        for (const Batch& it : loader) {
          for (size_t row = 0; row < it.size(); ++row) {
            if (!it.valid()[row]) continue;
            const std::pair place(it.epoch(), it.position() + row * world + rank);
            EXPECT_TRUE(by_place.emplace(place, HashRow(it, row)).second);
          }
          own.push_back(loader.State());
        }
      }
      states.insert(own);
    }
    EXPECT_EQ(states.size(), 1) << "the ranks' states differ";
    Rows rows;
    for (const auto& [place, hash] : by_place) rows.push_back(hash);
    return rows;
  }
};

TEST_F(Stream, IsTheSameForAnyWorkersBatchSizeAndPrefetch) {
  const Rows expected = Expected(3);
  ASSERT_EQ(std::set(expected.begin(), expected.end()).size(), 3 * kSamples);
  for (const uint32_t workers : {1, 2, 3, 8}) {
    for (const auto& [batch, prefetch] : {std::pair(1, 1), {5, 2}, {23, 9}, {64, 1}, {2, 100}}) {
      Loader loader =
          Private(fmt::format(R"("batch_size": {}, "prefetch": {})", batch, prefetch), workers);
      EXPECT_EQ(Pull(loader, 3), expected) << workers << " workers, batch " << batch;
      EXPECT_EQ(loader.Stats().worker_pids.size(), workers);
    }
  }
}

TEST_F(Stream, IsTheSameForAnyWorldSize) {
  const SharedDaemon daemon(socket_, 2);
  const Rows expected = Expected(2);
  for (const int world : {2, 3, 8, 30}) {
    EXPECT_EQ(PullWorld(world, 2, [this](const auto& job) { return Shared(job); }), expected);
  }
}

TEST_F(Stream, DiffersWithTheSeedAndTheEpoch) {
  std::set<std::string> images;
  for (const int seed : {0, 1}) {
    Loader loader = Private(fmt::format(R"("seed": {})", seed));
    while (loader.epoch() < 2) {
      for (const Batch& batch : loader) {
        const auto pixels = batch["image"].as<const uint8_t>();
        images.emplace(pixels.begin(), pixels.end());
      }
    }
  }
  EXPECT_EQ(images.size(), 4 * kSamples);
}

TEST_F(Stream, IsTheSameWhenWorkersFinishOutOfOrder) {
  Loader loader = Private(R"("batch_size": 6, "prefetch": 12)", 3);
  const std::vector<int> workers = loader.Stats().worker_pids;
  const std::jthread delaying([&](const std::stop_token& stop) {
    for (std::mt19937 random(1); !stop.stop_requested();) {
      const int worker = workers[random() % workers.size()];
      kill(worker, SIGSTOP);
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 8000));
      kill(worker, SIGCONT);
    }
  });
  EXPECT_EQ(Pull(loader, 60), Expected(60));
}

TEST_F(Stream, ResumesAtEveryStepUnderAnotherShape) {
  const Rows expected = Expected(2, 9);
  Loader first = Private(R"("batch_size": 2, "seed": 9)", 1);
  std::vector<std::pair<std::string, int>> stops{{first.State(), 0}};
  int done = 0;
  for (const Batch& batch : first)
    stops.emplace_back(first.State(), done += static_cast<int>(batch.size()));
  stops.emplace_back(first.State(), done);
  for (int i = 0; i < std::ssize(stops); ++i) {
    const auto open = [&](const auto& job) { return Private(job, 2 + i % 2); };
    EXPECT_EQ(PullWorld(1 + i % 3, 3 + i % 4, open, stops[i].first),
              Rows(expected.begin() + stops[i].second, expected.end()))
        << stops[i].first;
  }
}

TEST_F(Stream, GetBatchReplaysAnyStepAndLeavesThePosition) {
  Loader loader = Private(R"("batch_size": 5)");
  const Rows expected = Expected(4);
  const Rows pulled = Pull(loader, 2, [&] {
    Rows peeked;
    Append(peeked, loader.GetBatch(3, 4));
    EXPECT_EQ(peeked, Rows(expected.end() - 3, expected.end()));
  });
  EXPECT_EQ(pulled, Expected(2));
  EXPECT_ERROR(loader.GetBatch(0, 5), "no step 5 in an epoch of 5");
}

TEST_F(Stream, BatchesAreTypedViewsOfSharedMemory) {
  Loader loader = Private(R"("batch_size": 5)");
  const Batch batch = loader.GetBatch(0, 0);
  EXPECT_THAT(std::vector(batch["image"].shape().begin(), batch["image"].shape().end()),
              ::testing::ElementsAre(5, 3, 16, 16));
  EXPECT_EQ(batch["label"].as<int64_t>().size(), 5);
  EXPECT_ERROR(batch["label"].as<float>(), "holds int64, not float32");
  EXPECT_ERROR(batch["mask"], "no field 'mask'");
  const auto start = reinterpret_cast<uintptr_t>(batch.indices().data());
  EXPECT_THAT(testing::ReadFile("/proc/self/maps"),
              ::testing::ContainsRegex(fmt::format("{:x}-[^\n]*seedfeed-slots", start)));
}

TEST_F(Stream, KeptBatchesStayIntactEvenPastTheirLoader) {
  std::vector<Batch> kept;
  {
    Loader loader = Private(R"("batch_size": 1)");
    const size_t descriptors = OpenDescriptors(getpid());
    while (loader.epoch() < 100) {
      for (Batch& batch : loader) kept.push_back(std::move(batch));
    }
    EXPECT_EQ(OpenDescriptors(getpid()), descriptors);
  }
  Rows rows;
  for (const Batch& batch : kept) Append(rows, batch);
  EXPECT_EQ(rows, Expected(100));
}

TEST_F(Stream, ABadImageFailsAtItsTurnAndLeavesThePosition) {
  Loader loader = Private(R"("batch_size": 1)");
  const Rows expected = Expected(1);
  const std::filesystem::path file = photos_ / "class0/0003.jpg";
  const std::string bytes = testing::ReadFile(file);
  testing::WriteFile(file, bytes.substr(0, bytes.size() / 2));
  Rows rows;
  auto batch = loader.begin();
  const auto pull = [&] {
    for (; batch != Loader::end(); ++batch) Append(rows, *batch);
  };
  EXPECT_ERROR(pull(), "sample 1 .*class0/0003.jpg.*truncated");
  EXPECT_THAT(loader.State(), ::testing::HasSubstr(fmt::format(R"("position":"{}")", rows.size())));
  testing::WriteFile(file, bytes);
  pull();
  EXPECT_EQ(rows, expected);
}

}  // namespace
}  // namespace seedfeed
