#pragma once

#include <cstdint>
#include <string>

namespace seedfeed {

struct RunFlags {
  std::string job;
  uint64_t epochs = 1;
  uint32_t workers = 0;
  std::string socket;
  std::string state;
  double reconnect_timeout = 30;
};

// `seedfeed run`. Returns the exit status.
int RunJob(const RunFlags& flags);

}  // namespace seedfeed
