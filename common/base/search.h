#pragma once

#include <cstdint>

namespace seedfeed {

// Returns the last of `count` places for which `holds` is true, or 0 if there is none. It must be
// true of the first places and of no others.
template <typename Predicate>
uint64_t LastPlace(uint64_t count, const Predicate& holds) {
  uint64_t place = 0;
  for (uint64_t end = count; end - place > 1;) {
    const uint64_t middle = (place + end) / 2;
    (holds(middle) ? place : end) = middle;
  }
  return place;
}

}  // namespace seedfeed
