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

// Of the daemon at `socket`, or if that is empty of all this user's on this machine.
proto::Statuses FetchStatuses(const std::string& socket);

// `seedfeed status`.
void ShowStatus(const StatusFlags& flags);

// Answers Prometheus at "PORT" or "HOST:PORT" until the process is killed.
[[noreturn]] void ExportMetrics(const std::string& address, const std::string& socket);

}  // namespace seedfeed
