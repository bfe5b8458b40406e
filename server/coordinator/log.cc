#include "server/coordinator/log.h"

#include <spdlog/async.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>

#include <future>

namespace seedfeed {
namespace {

constexpr size_t kMostWaitingLines = 512;

class StderrSink : public spdlog::sinks::base_sink<spdlog::details::null_mutex> {
 public:
  explicit StderrSink(spdlog::details::thread_pool* queue) : queue_(queue) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t text;
    if (const size_t lost = queue_->overrun_counter() - lost_; lost > 0) {
      fmt::format_to(std::back_inserter(text),
                     "seedfeed: {} lines of the log were lost while nothing read it\n", lost);
      lost_ += lost;
    }
    formatter_->format(message, text);
    std::fwrite(text.data(), 1, text.size(), stderr);
  }
  void flush_() override {}

  spdlog::details::thread_pool* queue_;
  size_t lost_ = 0;
};

}  // namespace

void StartLog(spdlog::level::level_enum level) {
  spdlog::init_thread_pool(kMostWaitingLines, 1);
  spdlog::set_default_logger(
      spdlog::create_async_nb<StderrSink>("seedfeed", spdlog::thread_pool().get()));
  spdlog::set_pattern("%Y-%m-%d %T seedfeed[%P] %l: %v");
  spdlog::set_level(level);
}

void FinishLog() {
  const std::future<void> done = std::async(std::launch::async, spdlog::shutdown);
  if (done.wait_for(std::chrono::milliseconds(300)) != std::future_status::ready) _Exit(0);
}

}  // namespace seedfeed
