#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace seedfeed {

// A stated bound on input, which an environment variable can move (docs/reliability.md).
class Limit {
 public:
  Limit(const char* variable, uint64_t fallback);

  uint64_t value() const { return value_; }

  // "WHAT is 12, over the limit of 10; raise it with SEEDFEED_MAX_X".
  std::string Refusal(std::string_view what, uint64_t amount) const;

  // Throws the refusal if `amount` is over the limit.
  void Check(std::string_view what, uint64_t amount) const;

 private:
  const char* variable_;
  uint64_t value_;
};

struct Limits {
  // Read from the environment once.
  static const Limits& Get();

  Limit frame_bytes;
  Limit file_bytes;
  Limit pixels;
  Limit scans;
  Limit nesting;
  Limit batch_bytes;
  Limit prefetch_bytes;
  Limit connections;
  Limit stall_seconds;  // Before a stall is logged, in a job with no timeout.
};

void CheckCacheSize(uint64_t bytes);

}  // namespace seedfeed
