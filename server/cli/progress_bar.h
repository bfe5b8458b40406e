#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace seedfeed {

// One line on stderr, redrawn in place. It shows only on a terminal, and is wiped at the end.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ~ProgressBar() { Wipe(); }

  // `samples` is the count since the bar was made.
  void Show(std::string_view caption, uint64_t done, uint64_t total, uint64_t samples);
  void Wipe();

  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

 private:
  using Clock = std::chrono::steady_clock;

  bool terminal_;
  bool shown_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point due_ = start_;
};

}  // namespace seedfeed
