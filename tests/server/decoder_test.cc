#include "server/codecs/decoder.h"

#include <random>

#include "tests/support/errors.h"
#include "tests/support/flatten.h"
#include "tests/support/images.h"

namespace seedfeed {
namespace {

using testing::EncodeJpeg;
using testing::Pattern;

class DecoderTest : public ::testing::Test {
 protected:
  Size Open(const std::string& file) {
    arena_.Reset();
    decoder_.Open({reinterpret_cast<const uint8_t*>(file.data()), file.size()}, true, arena_);
    return decoder_.size();
  }

  std::vector<uint8_t> Read(const std::string& file, std::optional<Box> box = {}) {
    const Size size = Open(file);
    return Flatten(decoder_.Read(box.value_or(Box::Whole(size))));
  }

  void ExpectCropsMatchTheWhole(const std::string& file, int crops) {
    const Size size = Open(file);
    std::vector<uint8_t> pixels = Read(file);
    const Image whole{pixels.data(), size.height, size.width, 3, ptrdiff_t{3} * size.width};
    for (int i = 0; i < crops; ++i) {
      Box box{Below(size.height), Below(size.width)};
      // Half of the crops are tiny, since narrow crops take other paths through libjpeg.
      box.height = 1 + Below(std::min(size.height - box.top, i % 2 == 0 ? 3 : kMaxSide));
      box.width = 1 + Below(std::min(size.width - box.left, i % 4 < 2 ? 3 : kMaxSide));
      ASSERT_EQ(Read(file, box), Flatten(whole.Crop(box)))
          << box.height << "x" << box.width << " at " << box.top << "," << box.left << " of "
          << size.height << "x" << size.width;
    }
  }

  int Below(int bound) { return static_cast<int>(random_() % bound); }

  Arena arena_;
  Decoder decoder_;
  std::mt19937 random_{1};
};

TEST_F(DecoderTest, ACropEqualsThatCropOfTheWholeForEverySampling) {
  for (const auto& [across, down] :
       {std::pair(1, 1), {2, 1}, {1, 2}, {2, 2}, {4, 1}, {1, 4}, {4, 2}, {2, 4}, {3, 1}, {3, 2}}) {
    for (int variant = 0; variant < 18; ++variant) {
      const int channels = std::array{3, 3, 1, 4}[variant / 2 % 4];
      if (channels == 4 && across * down > 7) continue;  // JPEG allows ten blocks in a unit.
      const bool progressive = variant % 2 == 1;
      SCOPED_TRACE(::testing::Message() << across << "x" << down << " variant " << variant);
      const int most = variant < 14 ? 120 : 12;
      ExpectCropsMatchTheWhole(
          EncodeJpeg(Pattern(1 + Below(most), 1 + Below(most), variant, channels),
                     {across, down, progressive, variant % 3}),
          60);
    }
  }
}

TEST_F(DecoderTest, ACropEqualsThatCropOfTheWholeForRealPhotos) {
  const char* data = std::getenv("SEEDFEED_TEST_DATA");
  if (data == nullptr || !std::filesystem::exists(data)) GTEST_SKIP() << "no SEEDFEED_TEST_DATA";
  for (const auto& entry : std::filesystem::recursive_directory_iterator(data)) {
    if (entry.path().extension() != ".jpg" && entry.path().extension() != ".png") continue;
    SCOPED_TRACE(entry.path());
    ExpectCropsMatchTheWhole(testing::ReadFile(entry.path()), 4);
  }
}

TEST_F(DecoderTest, APngComesBackExactly) {
  const testing::Pixels pixels = Pattern(31, 47, 0);
  EXPECT_EQ(Read(EncodePng(pixels)), pixels.data);
  ExpectCropsMatchTheWhole(EncodePng(pixels), 100);
}

TEST_F(DecoderTest, ATruncatedFileFailsWhateverTheCrop) {
  const testing::Pixels pixels = Pattern(64, 64, 0);
  for (const std::string& file : {EncodeJpeg(pixels), EncodeJpeg(pixels, {2, 2, true}),
                                  EncodePng(pixels), EncodeJpeg(pixels, {.arithmetic = true}),
                                  EncodeJpeg(pixels, {.progressive = true, .arithmetic = true})}) {
    for (size_t size = 12; size < file.size() - 30; size += 37) {
      EXPECT_ERROR(Read(file.substr(0, size), Box{0, 0, 1, 1}), "truncated") << size;
    }
  }
}

TEST_F(DecoderTest, AMissingEndMarkerOrTrailingBytesChangeNothing) {
  const std::string file = EncodeJpeg(Pattern(40, 40, 0));
  EXPECT_EQ(Read(file.substr(0, file.size() - 2)), Read(file));
  EXPECT_EQ(Read(file + "trailer"), Read(file));
  EXPECT_EQ(Read(EncodeJpeg(Pattern(40, 40, 0), {.arithmetic = true}) + "trailer"), Read(file));
}

TEST_F(DecoderTest, AFileNeverBorrowsThePreviousFilesTables) {
  const std::string whole = EncodeJpeg(Pattern(16, 16, 0));
  std::string lacking = whole;
  for (size_t at = 0; (at = lacking.find("\xFF\xDB")) != std::string::npos;)
    lacking[at + 1] = '\xFE';
  Read(whole);
  EXPECT_ERROR(Read(lacking), "Quantization table");
}

TEST_F(DecoderTest, WhatCannotBeDecodedIsNamed) {
  EXPECT_ERROR(Open(""), "empty");
  EXPECT_ERROR(Open("<html>"), "not an image");
  EXPECT_ERROR(Open("GIF89a"), "GIF is truncated");
  EXPECT_ERROR(Open("....ftypavif"), "AVIF format");
}

TEST_F(DecoderTest, AHugeImageIsRefusedFromItsHeader) {
  std::string file = EncodeJpeg(Pattern(8, 8, 0));
  file.replace(file.find("\xFF\xC0") + 5, 4, "\xF0\x01\xF0\x01");
  EXPECT_ERROR(Open(file), "SEEDFEED_MAX_PIXELS");
}

TEST_F(DecoderTest, EndlessScansAreRefused) {
  std::string file = EncodeJpeg(Pattern(8, 8, 0), {1, 1, true});
  const size_t last = file.rfind("\xFF\xDA");
  const std::string scan = file.substr(last, file.size() - 2 - last);
  for (int i = 0; i < 600; ++i) file.insert(last, scan);
  EXPECT_ERROR(Read(file), "SEEDFEED_MAX_SCANS");
}

}  // namespace
}  // namespace seedfeed
