#pragma once

#include <cstdint>
#include <string>

#include "seedfeed/loader.h"

namespace seedfeed {

struct RunFlags {
  std::string job_file;
  uint64_t epochs = 1;
  std::string state;
};

// Runs `seedfeed run`, and returns the exit status.
int RunJob(const RunFlags& flags, LoaderOptions options);

}  // namespace seedfeed
