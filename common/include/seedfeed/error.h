#pragma once

#include <stdexcept>

namespace seedfeed {

// The base of every error that Seedfeed throws. The message says what failed, on which file or
// index, and what to do.
class __attribute__((visibility("default"))) Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace seedfeed
