#pragma once

#include <string>

#include "proto/control.pb.h"

namespace seedfeed {

struct StatusFlags {
  std::string socket;
  bool watch = false;
  bool json = false;
  std::string prometheus;
};

// Returns the status of the daemon at `socket`. If that is empty, it asks all of this user's
// daemons on this machine.
proto::Statuses FetchStatuses(const std::string& socket);

// Runs `seedfeed status`.
void ShowStatus(const StatusFlags& flags);

// Answers Prometheus at "PORT" or "HOST:PORT" until the process is killed.
[[noreturn]] void ExportMetrics(const std::string& address, const std::string& socket);

}  // namespace seedfeed
