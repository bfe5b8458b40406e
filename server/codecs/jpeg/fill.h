#pragma once

#include <array>
#include <cstddef>
#include <cstring>

namespace seedfeed::jpeg {

// Does what std::fill_n does, but 16 bytes at a time and not field by field. The lookup tables are
// filled anew for each image, so the difference shows.
template <typename T>
void FillFast(T* out, size_t count, const T& value) {
  constexpr size_t kAtOnce = 16 / sizeof(T);
  std::array<std::byte, kAtOnce * sizeof(T)> several;
  for (size_t i = 0; i < kAtOnce; ++i) std::memcpy(&several[i * sizeof(T)], &value, sizeof(T));
  for (; count >= kAtOnce; count -= kAtOnce, out += kAtOnce)
    std::memcpy(out, &several, sizeof several);
  for (; count > 0; --count) std::memcpy(out++, &several, sizeof(T));
}

}  // namespace seedfeed::jpeg
