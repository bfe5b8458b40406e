#include "common/stream/random.h"

#include <Random123/philox.h>

namespace seedfeed {

std::array<uint64_t, 4> Philox(const std::array<uint64_t, 4>& counter,
                               const std::array<uint64_t, 2>& key) {
  const auto words = r123::Philox4x64_R<10>()({{counter[0], counter[1], counter[2], counter[3]}},
                                              {{key[0], key[1]}});
  return {words[0], words[1], words[2], words[3]};
}

}  // namespace seedfeed
