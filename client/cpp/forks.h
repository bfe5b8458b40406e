#pragma once

#include <cstdint>

namespace seedfeed {

// How many times this process, or an ancestor, has called fork since the first use of this header.
uint64_t ForkCount();

// Tells the process that made an object from a child that inherited it.
class ForkDetector {
 public:
  ForkDetector();
  bool inherited() const;

 private:
  uint64_t generation_;
};

}  // namespace seedfeed
