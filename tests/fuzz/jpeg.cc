// Almost any change to a JPEG's scan makes it irregular, and libjpeg-turbo then decodes it alone.
// So these targets read their input as a recipe: they write a valid file from it, and then damage
// that.
#include <fuzzer/FuzzedDataProvider.h>
#include <hwy/targets.h>

#include "server/cache/seek_cache.h"
#include "targets.h"
#include "tests/support/images.h"
#include "tests/support/jpeg_decoders.h"

namespace seedfeed {
namespace {

using testing::JpegDecoders;

class Recipe {
 public:
  // Also chooses the Highway target.
  explicit Recipe(Bytes input) : input_(input.data(), input.size()) {
    static const std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    hwy::SetSupportedTargetsForTest(targets[Between(0, static_cast<int>(targets.size()) - 1)]);
  }

  int Between(int least, int most) { return input_.ConsumeIntegralInRange(least, most); }

  // A box's sides count down, so that an input which has run out gives the whole image.
  Box NextBox() {
    return {Between(0, 255), Between(0, 255), 256 - Between(0, 255), 256 - Between(0, 255)};
  }

  // Returns a function that changes up to seven bytes.
  auto NextDamage() {
    std::vector<std::pair<size_t, uint8_t>> changes(Between(0, 7));
    for (auto& change : changes) change = {Between(0, 65535), Between(1, 255)};
    return [changes](void* data, size_t size) {
      for (const auto& [place, bits] : changes) static_cast<uint8_t*>(data)[place % size] ^= bits;
    };
  }

  // Uses up the input. Its last bytes become coefficients, and are repeated as often as needed.
  std::string File() {
    const testing::Pixels shape{Between(1, 64), Between(1, 160), Between(0, 3) == 1 ? 1 : 3, {}};
    testing::JpegOptions options{.across = Between(1, 2),
                                 .down = Between(1, 2),
                                 .quality = 100 - Between(0, 99),
                                 .optimised = Between(0, 1) == 1,
                                 .restart_mcus = std::max(Between(0, 40) - 20, 0)};
    // An MCU may have at most ten blocks.
    options.chroma_across = Between(1, options.down == 1 ? options.across : 1);
    options.chroma_down = Between(1, options.down);
    const std::vector<uint8_t> bytes = input_.ConsumeRemainingBytes<uint8_t>();
    size_t used = 0;
    const auto next = [&] { return bytes.empty() ? 0 : bytes[used++ % bytes.size()]; };
    return testing::EncodeCoefficients(shape, options, [&](int16_t* block) {
      const int head = next();
      const int scale = std::array{1, 8, 64, 255}[head % 4];
      for (int i = 0; i < head / 4; ++i) {
        const int place = next();
        const int value = (static_cast<int8_t>(next()) * 4 + place / 64) * scale / 128;
        block[place % 64] = static_cast<int16_t>(value);
      }
    });
  }

 private:
  FuzzedDataProvider input_;
};

JpegDecoders& TheDecoders() {
  static JpegDecoders decoders;
  return decoders;
}

}  // namespace

void FuzzJpeg(Bytes input) {
  constexpr std::string_view kSignature = "\xFF\xD8\xFF";
  Recipe recipe(input);
  const Box first = recipe.NextBox();
  const Box later = recipe.NextBox();
  std::string file(input.begin(), input.end());
  if (!file.starts_with(kSignature)) {
    const auto damage = recipe.NextDamage();
    file = recipe.File();
    damage(&file[kSignature.size()], file.size() - kSignature.size());
  }
  JpegDecoders& decoders = TheDecoders();
  Require(decoders.First(file, first) == decoders.Reference(file, first));
  if (decoders.table.empty()) return;
  Require(decoders.Later(file, first) == decoders.Reference(file, first));
  // Another crop may have a coefficient out of range, which a first decode must then find too.
  const std::string pixels = decoders.Later(file, later);
  Require(decoders.First(file, later) == decoders.Reference(file, later));
  Require(decoders.table.empty() ? pixels == JpegDecoders::kMismatch
                                 : pixels == decoders.Reference(file, later));
}

void FuzzSeekTables(Bytes input) {
  Recipe recipe(input);
  const Box box = recipe.NextBox();
  const auto damage_table = recipe.NextDamage();
  const auto damage_file = recipe.NextDamage();
  const auto damage_cache = recipe.NextDamage();
  std::string file = recipe.File();
  JpegDecoders& decoders = TheDecoders();
  decoders.First(file, {0, 0, 1, 1});
  if (decoders.table.empty()) return;

  static const InputFile any_file("/proc/self/exe");
  const ImageId id(any_file, 0, 0);
  const SharedFd segment = SeekCache::Create(decoders.table.size() * 2 + 1024);
  const Mapping shared(*segment, Mapping::kReadWrite);
  SeekCache cache(segment);
  Arena arena;
  for (int round = 0; round < 2; ++round) {
    cache.Insert(id, decoders.table);
    damage_cache(shared.data(), shared.size());
    const auto found = cache.Find(id, arena);
    Require(!found || std::ranges::equal(*found, decoders.table));
  }

  // The decoder must be safe by itself too, as if the checksum had missed the damage.
  damage_table(decoders.table.data(), decoders.table.size());
  damage_file(file.data(), file.size());
  decoders.Later(file, box);
}

}  // namespace seedfeed
