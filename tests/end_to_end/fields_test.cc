#include "fixture.h"

namespace seedfeed {
namespace {

using ::testing::ElementsAre;

Loader OpenSamples(const std::string& source, int batch_size) {
  return Loader(fmt::format(R"({{"source": {{{}}}, "batch_size": {}}})", source, batch_size),
                {.workers = 2,
                 .executable = SEEDFEED_EXECUTABLE,
                 .directory = SEEDFEED_FIXTURES "/samples/files"});
}

TEST(Fields, RaggedRowsAreSpans) {
  Loader loader = OpenSamples(R"("images": {"paths": {"texts": ["0.gif", "1.tiff"]}, "columns": [
      {"name": "text", "texts": ["a", "café"]},
      {"name": "ids", "dtype": "uint8", "shape": [-1], "data": "AQID", "ends": [0, 3]}]}, "ragged": true)",
                              2);
  // Past the eighth, a batch that is held is a copy.
  std::vector<Batch> batches(12);
  for (Batch& batch : batches) batch = loader.GetBatch(0, 0);
  for (const Batch& batch : batches) {
    EXPECT_EQ(batch["text"].row(1).text(), "café");
    EXPECT_TRUE(batch["ids"].row(0).bytes().empty());
    EXPECT_THAT(std::vector(batch["ids"].row(1).as<uint8_t>().begin(),
                            batch["ids"].row(1).as<uint8_t>().end()),
                ElementsAre(1, 2, 3));
    const Field image = batch["image"].row(1);
    EXPECT_THAT(std::vector(image.shape().begin(), image.shape().end()), ElementsAre(3, 30, 22));
    EXPECT_EQ(image.bytes().size(), 3 * 30 * 22);
  }
  const Field& image = batches[0]["image"];
  EXPECT_THAT(std::vector(image.shape().begin(), image.shape().end()), ElementsAre(2, 3, -1, -1));
  EXPECT_ERROR(image.as<uint8_t>(), "differ in size; read each with row");
  EXPECT_ERROR(image.row(2), "no row 2");
}

TEST(Fields, ALoneImageIsStackedAtItsOwnSizeAndViewsAreNumbered) {
  Loader loader = OpenSamples(R"("images": {"folder": "."}, "transform": [
      {"views": {"views": [{}, {"transforms": [{"center_crop": {"size": [4]}}]}]}}])",
                              1);
  const Batch batch = loader.GetBatch(0, 1);
  const Field& whole = batch["image.0"];
  EXPECT_FALSE(whole.ragged());
  EXPECT_THAT(std::vector(whole.shape().begin(), whole.shape().end()), ElementsAre(1, 3, 30, 22));
  EXPECT_EQ(batch["image.1"].row(0).as<uint8_t>()[0], whole.as<uint8_t>()[13 * 22 + 9]);
}

TEST(Fields, ValuesThatDoNotMakeRowsAndPythonStepsAreRefused) {
  const auto open = [](const char* values, const char* rest = "") {
    OpenSamples(fmt::format(R"("arrays": {{"fields": [{{"name": "x", "values": {{{}}}}}]}}{})",
                            values, rest),
                1);
  };
  EXPECT_ERROR(open(R"("dtype": "int16", "data": "AQID")"), "3 bytes and 0 ends do not make rows");
  EXPECT_ERROR(open(R"("dtype": "bytes", "data": "AQID", "ends": [2, 1, 3])"), "do not make rows");
  EXPECT_ERROR(open(R"("dtype": "uint8", "shape": [1, -1], "data": "AQID")"), "only the first");
  EXPECT_ERROR(open(R"("dtype": "str")"), "dtype must be");
  EXPECT_ERROR(open(R"("texts": ["a"])", R"(, "python_steps": ["blur"])"), "Python loader.*blur");
  EXPECT_ERROR(open(R"("texts": ["a"])", R"(, "slice": {"start": 1, "count": 1})"), "has no slice");
}

}  // namespace
}  // namespace seedfeed
