// Images and folders of images for tests, the demo and the benchmark.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace seedfeed::testing {

struct Pixels {
  int height;
  int width;
  int channels;
  std::vector<uint8_t> data;
};

// Draws gradients, edges and noise, so that a wrong neighbour or a wrong weight changes the result.
Pixels Pattern(int height, int width, uint32_t seed, int channels = 3);

struct JpegOptions {
  int across = 1;  // The luma blocks in an MCU.
  int down = 1;
  bool progressive = false;
  int restart_rows = 0;
  bool arithmetic = false;
  int quality = 75;  // Below 24, the quantisation tables have 16 bits.
  bool optimised = false;
  int restart_mcus = 0;
  int chroma_across = 1;  // The chroma blocks in an MCU. FFmpeg writes 1×2, even for 4:4:4.
  int chroma_down = 1;
};

std::string EncodeJpeg(const Pixels& pixels, const JpegOptions& options = {});
// Writes a JPEG that no picture need give. `fill` sets each block's 64 quantised coefficients,
// which start as zeros and must be within ±1023. Only the size of `shape` is used.
std::string EncodeCoefficients(const Pixels& shape, const JpegOptions& options,
                               const std::function<void(int16_t*)>& fill);
std::string EncodePng(const Pixels& pixels);

void WriteFile(const std::filesystem::path& path, const std::string& bytes);
std::string ReadFile(const std::filesystem::path& path);

// Writes `count` images into three class folders. Their sizes vary from `side` upwards. With
// `with_png`, every fifth is a PNG.
void MakePhotos(const std::filesystem::path& root, int count, int side, bool with_png = true);

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace seedfeed::testing
