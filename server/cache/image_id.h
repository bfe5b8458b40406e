#pragma once

#include "server/storage/input_file.h"

namespace seedfeed {

// Identifies one stored image to the caches. It changes when the file does.
struct ImageId {
  // `variant` is whatever else distinguishes the cached thing.
  ImageId(const InputFile& file, uint64_t offset, uint64_t variant);

  uint64_t low;
  uint64_t high;
  // True if the file last changed long enough ago that another change would give it a new
  // timestamp. Only such files may be cached.
  bool settled;
};

}  // namespace seedfeed
