#include "server/cache/image_id.h"

#include <xxhash.h>

#include <array>
#include <chrono>

namespace seedfeed {

ImageId::ImageId(const InputFile& file, uint64_t offset, uint64_t variant) {
  using namespace std::chrono_literals;
  const struct stat& it = file.status();
  const auto since_1970 = [](const timespec& time) {
    return 1s * time.tv_sec + 1ns * time.tv_nsec;
  };
  const std::array<uint64_t, 8> facts{it.st_dev,
                                      it.st_ino,
                                      file.size(),
                                      static_cast<uint64_t>(it.st_mtim.tv_sec),
                                      static_cast<uint64_t>(it.st_mtim.tv_nsec),
                                      static_cast<uint64_t>(since_1970(it.st_ctim).count()),
                                      offset,
                                      variant};
  const XXH128_hash_t hash = XXH3_128bits(facts.data(), sizeof facts);
  low = hash.low64;
  high = hash.high64;
  // A file's timestamps advance only once per kernel tick, and on some file systems only every two
  // seconds.
  const auto age = std::chrono::system_clock::now().time_since_epoch() - since_1970(it.st_ctim);
  settled = std::chrono::abs(age) > (it.st_ctim.tv_nsec != 0 ? 50ms : 2050ms);
}

}  // namespace seedfeed
