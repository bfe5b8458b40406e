// Holds Seedfeed's own JPEG decoder to libjpeg-turbo's bytes and errors.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <random>

#include "tests/support/images.h"
#include "tests/support/jpeg_decoders.h"

namespace seedfeed {
namespace {

using testing::JpegDecoders;
using testing::JpegOptions;

constexpr Box kWholeImage{0, 0, kMaxSide, kMaxSide};

// Each test runs once for each Highway target that this CPU has.
class JpegTest : public ::testing::TestWithParam<int64_t> {
 protected:
  JpegTest() { hwy::SetSupportedTargetsForTest(GetParam()); }
  ~JpegTest() override { hwy::SetSupportedTargetsForTest(0); }

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  Box RandomBox() {
    const auto side = [this] { return 1 + Below(std::array{3, 40, 400}[Below(3)]); };
    return {Below(1 << 20), Below(1 << 20), side(), side()};
  }

  // Returns grey, 4:4:4, 4:2:2 or 4:2:0 options, with each layout of an MCU.
  JpegOptions RandomOptions() {
    constexpr auto kLayouts = std::to_array<std::array<int, 4>>({{1, 1, 1, 1},
                                                                 {2, 1, 1, 1},
                                                                 {2, 2, 1, 1},
                                                                 {2, 2, 1, 1},
                                                                 {1, 2, 1, 2},
                                                                 {2, 2, 1, 2},
                                                                 {2, 1, 2, 1}});
    const auto [across, down, chroma_across, chroma_down] = kLayouts[Below(kLayouts.size())];
    return {.across = across,
            .down = down,
            .restart_rows = Below(6) == 0 ? 1 + Below(2) : 0,
            .quality = 1 + Below(100),
            .optimised = Below(2) == 0,
            .restart_mcus = Below(3) == 0 ? 1 + Below(std::array{2, 40}[Below(2)]) : 0,
            .chroma_across = chroma_across,
            .chroma_down = chroma_down};
  }

  // Checks a first decode and, if that makes a table, later ones. Returns whether it made one.
  bool ExpectEqualToLibjpeg(const std::string& file, const Box& first, int later) {
    EXPECT_TRUE(decoders_.First(file, first) == decoders_.Reference(file, first));
    for (int i = 0; i < later && !decoders_.table.empty(); ++i) {
      const Box box = RandomBox();
      EXPECT_TRUE(decoders_.Later(file, box) == decoders_.Reference(file, box))
          << box.height << "x" << box.width << " at " << box.top << "," << box.left;
    }
    return !decoders_.table.empty();
  }

  JpegDecoders decoders_;
  std::mt19937 random_{1};
};

INSTANTIATE_TEST_SUITE_P(EveryTarget, JpegTest,
                         ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
                         [](const auto& it) { return std::string(hwy::TargetName(it.param)); });

TEST_P(JpegTest, EverySizeSamplingQualityAndRestartIntervalGivesLibjpegsBytes) {
  for (int round = 0; round < 1000 && !HasFailure(); ++round) {
    JpegOptions options = RandomOptions();
    options.quality = 1 + round % 100;
    const int most = std::array{20, 70, 70, 260}[round % 4];
    const int height = round < 100 ? 1 + round / 10 : 1 + Below(std::min(most, 100));
    const int width = round < 100 ? 1 + round % 10 : 1 + Below(most);
    const int channels = Below(6) == 0 ? 1 : 3;
    SCOPED_TRACE(::testing::Message() << "round " << round << ": " << height << "x" << width);
    const std::string file = EncodeJpeg(testing::Pattern(height, width, round, channels), options);
    const bool too_narrow_to_interpolate =
        channels == 3 && options.across > options.chroma_across && width <= 4;
    EXPECT_EQ(ExpectEqualToLibjpeg(file, round % 3 == 0 ? RandomBox() : kWholeImage, 4),
              !too_narrow_to_interpolate);
  }
}

TEST_P(JpegTest, EveryRealPhotoGivesLibjpegsBytes) {
  const char* data = std::getenv("SEEDFEED_TEST_DATA");
  if (data == nullptr || !std::filesystem::exists(data)) GTEST_SKIP() << "no SEEDFEED_TEST_DATA";
  int files = 0;
  int with_tables = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(data)) {
    if (entry.path().extension() != ".jpg") continue;
    SCOPED_TRACE(entry.path());
    ++files;
    with_tables += ExpectEqualToLibjpeg(testing::ReadFile(entry.path()), RandomBox(), 3) ? 1 : 0;
  }
  EXPECT_GT(with_tables, files * 9 / 10);
}

TEST_P(JpegTest, EveryPairOfChromaLevelsGivesLibjpegsColour) {
  // At quality 100, a block whose DC is 8n has the level n + 128 throughout.
  for (const int luma : {-128, 0, 127}) {
    int block = 0;
    const std::string file = testing::EncodeCoefficients(
        {2048, 2048, 3, {}}, {.quality = 100}, [&](int16_t* coefficients) {
          const std::array levels{luma, block % 256 - 128, block / 256 % 256 - 128};
          *coefficients = static_cast<int16_t>(8 * levels[block++ / 65536]);
        });
    EXPECT_TRUE(ExpectEqualToLibjpeg(file, kWholeImage, 0));
  }
}

TEST_P(JpegTest, CoefficientsOfAnySizeGiveLibjpegsBytes) {
  std::array<int, 2> by_own_decoder{};
  for (int round = 0; round < 1500 && !HasFailure(); ++round) {
    JpegOptions options = RandomOptions();
    options.quality = std::array{100, 98, 90, options.quality}[Below(4)];
    const int most = (2 << Below(10)) - 1;
    const int count = 1 << Below(8);
    const std::string file = testing::EncodeCoefficients(
        {1 + Below(20), 5 + Below(20), 1 + 2 * Below(2), {}}, options, [&](int16_t* block) {
          for (int i = 0; i < count; ++i) {
            block[Below(64)] = static_cast<int16_t>(Below(2 * most + 1) - most);
          }
        });
    SCOPED_TRACE(round);
    ++by_own_decoder[ExpectEqualToLibjpeg(file, kWholeImage, 1) ? 1 : 0];
  }
  EXPECT_GT(std::ranges::min(by_own_decoder), 300);
}

TEST_P(JpegTest, ADamagedFileGivesLibjpegsBytesOrItsRefusal) {
  int refused = 0;
  int by_own_decoder = 0;
  for (int round = 0; round < 2000 && !HasFailure(); ++round) {
    std::string file =
        EncodeJpeg(testing::Pattern(1 + Below(50), 1 + Below(50), round), RandomOptions());
    const size_t place = 3 + Below(static_cast<int>(file.size()) - 3);
    if (round % 5 == 0) file.resize(place);
    if (round % 5 == 1) file.erase(place, 1 + Below(3));
    if (round % 5 == 2) file.insert(place, {'\xFF', "\x00\xD0\xD1\xD9\xFF\xFE"[Below(6)]});
    if (round % 5 >= 3) file[place] = static_cast<char>(file[place] ^ 1 << Below(8));
    SCOPED_TRACE(round);
    const Box box = RandomBox();
    const std::string expected = decoders_.Reference(file, box);
    EXPECT_TRUE(decoders_.First(file, box) == expected);
    refused += expected.starts_with(JpegDecoders::kRefused) ? 1 : 0;
    by_own_decoder += decoders_.table.empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 100);
  EXPECT_GT(by_own_decoder, 100);
}

TEST_P(JpegTest, OtherKindsOfJpegAreLeftToLibjpeg) {
  const testing::Pixels pixels = testing::Pattern(40, 40, 0);
  const std::string plain = EncodeJpeg(pixels);
  for (const std::string& file :
       {EncodeJpeg(pixels, {.progressive = true}), EncodeJpeg(pixels, {.arithmetic = true}),
        EncodeJpeg(pixels, {1, 2}), EncodeJpeg(pixels, {4, 1}),
        EncodeJpeg(testing::Pattern(40, 40, 0, 4)), plain.substr(0, plain.size() - 2),
        std::string(plain).insert(plain.size() - 2, "left over")}) {
    EXPECT_FALSE(ExpectEqualToLibjpeg(file, kWholeImage, 0));
  }
  EXPECT_TRUE(ExpectEqualToLibjpeg(plain + "a trailer", kWholeImage, 4));
}

TEST_P(JpegTest, ALaterDecodeReadsOnlyTheRowsOfItsCrop) {
  const std::string file = EncodeJpeg(testing::Pattern(800, 200, 0));
  decoders_.First(file, {0, 0, 1, 1});
  const Box box{400, 50, 80, 20};
  EXPECT_TRUE(decoders_.Later(file, box) == decoders_.Reference(file, box));
  EXPECT_NEAR(static_cast<double>(decoders_.range.size()) / file.size(), 0.1, 0.01);
}

TEST_P(JpegTest, ATableIsNoticedNotToBeThatOfTheFile) {
  for (int round = 0; round < 50; ++round) {
    const JpegOptions options = RandomOptions();
    decoders_.First(EncodeJpeg(testing::Pattern(60, 90, round), options), kWholeImage);
    const std::string other = EncodeJpeg(testing::Pattern(60, 90, round + 1), options);
    EXPECT_EQ(decoders_.Later(other + std::string(1000, '\0'), kWholeImage),
              JpegDecoders::kMismatch);
  }
}

TEST_P(JpegTest, AnyDamagedPointIsNoticedByADecodeThatPassesIt) {
  const std::string file = EncodeJpeg(testing::Pattern(16, 300, 0), {.quality = 95});
  decoders_.First(file, kWholeImage);
  const size_t bytes = jpeg::SeekTable::Parse(decoders_.table, file.size())->points().size_bytes();
  ASSERT_GT(bytes, 40);
  for (size_t bit = 0; bit < 8 * bytes; ++bit) {
    uint8_t& byte = decoders_.table[decoders_.table.size() - bytes + bit / 8];
    byte ^= 1 << bit % 8;
    EXPECT_TRUE(decoders_.Later(file, kWholeImage) == JpegDecoders::kMismatch) << bit;
    byte ^= 1 << bit % 8;
  }
}

}  // namespace
}  // namespace seedfeed
