#include "fixture.h"

namespace seedfeed {
namespace {

using ::testing::ElementsAre;

Loader OpenText(const std::string& job) {
  return Loader(job, {.workers = 2,
                      .executable = SEEDFEED_EXECUTABLE,
                      .directory = SEEDFEED_FIXTURES "/documents"});
}

std::string PackedSpec(std::string_view index) {
  return fmt::format(R"({{"packed": {{"documents": {{"documents": {{"paths": ["{}"]}}}},
                         "seq_len": 8, "method": "concat", "style": "megatron"}}}})",
                     index);
}

Loader OpenMix(std::string_view stages, std::string_view length, int batch_size) {
  return OpenText(fmt::format(
      R"({{"source": {{"mix": {{"names": ["a", "b"], "sources": [{}, {}], "stages": [{}]{}}}}},
           "sampler": {{"shuffle": {{}}}}, "batch_size": {}}})",
      PackedSpec("web.idx"), PackedSpec("small.idx"), stages, length, batch_size));
}

std::vector<uint64_t> TakeIndices(Loader& loader, size_t count) {
  std::vector<uint64_t> indices;
  for (const Batch& batch : loader.Forever()) {
    indices.insert(indices.end(), batch.indices().begin(), batch.indices().end());
    if (indices.size() >= count) break;
  }
  return indices;
}

// small.idx has the documents 1 2 3, nothing, and 4 to 12.
TEST(Documents, PackedRowsComeWithTheirBounds) {
  Loader loader =
      OpenText(fmt::format(R"({{"source": {}, "batch_size": 2}})", PackedSpec("small.idx")));
  const Batch batch = loader.GetBatch(0, 0);
  const auto labels = batch["labels"].as<const int64_t>();
  EXPECT_THAT(std::vector(labels.begin(), labels.end()),
              ElementsAre(2, 3, 0, 5, 6, 7, 8, 9, 10, 11, 12, 0, 0, 0, 0, 0));
  EXPECT_THAT(batch.SequenceBounds(), ElementsAre(0, 3, 8, 12, 16));
}

TEST(Documents, SkipsAndRampsStayOnTheStreamAcrossEpochs) {
  for (const char* length : {"", R"(, "length": 12)"}) {
    Loader plain = OpenMix(R"({"weights": [2, 1]})", length, 1);
    const std::vector<uint64_t> stream = TakeIndices(plain, 400);
    Loader loader = OpenMix(R"({"weights": [2, 1]})", length, 2);
    loader.Skip(7);
    size_t at = 14;
    size_t step = 0;
    for (const Batch& batch : loader.Forever()) {
      for (const uint64_t index : batch.indices()) ASSERT_EQ(index, stream.at(at++));
      if (++step == 30) break;
      const size_t skipped = step % 7 == 0 ? 13 : step % 2;
      loader.Skip(skipped);
      at += skipped * batch.size();
      if (at % 12 == 0) loader.SetBatchSize(1 + step % 4);
    }
    EXPECT_EQ(TakeIndices(loader, 1)[0], stream.at(at));
  }
}

TEST(Documents, ASkipAfterABreakHoldsForTheNextLoop) {
  Loader loader = OpenMix(R"({"weights": [2, 1]})", R"(, "length": 12)", 2);
  loader.begin();
  loader.Skip(2);
  const Loader::Iterator next = loader.begin();
  EXPECT_EQ(std::pair((*next).epoch(), (*next).step()), std::pair(uint64_t{0}, uint64_t{3}));
}

TEST(Documents, AResumeTakesANewStageButNotANewPast) {
  const std::string later = R"({"weights": [1, 1]}, {"start": 20, "weights": [0, 1]})";
  Loader unbroken = OpenMix(later, "", 4);
  Loader first = OpenMix(R"({"weights": [1, 1]})", "", 5);
  std::vector<uint64_t> stream = TakeIndices(first, 20);
  Loader second = OpenMix(later, "", 2);
  second.Restore(first.State());
  for (const uint64_t index : TakeIndices(second, 20)) stream.push_back(index);
  EXPECT_EQ(stream, TakeIndices(unbroken, 40));
  EXPECT_ERROR(first.Restore(second.State()), "start the change at sample 40");
}

}  // namespace
}  // namespace seedfeed
