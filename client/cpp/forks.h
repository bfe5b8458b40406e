#pragma once

#include <cstdint>

namespace seedfeed {

// Returns how many times this process and its ancestors have forked since anything in this header
// was first used.
uint64_t ForkCount();

// Detects that this object was made in another process and inherited through fork.
class ForkDetector {
 public:
  ForkDetector();
  bool inherited() const;

 private:
  uint64_t generation_;
};

}  // namespace seedfeed
