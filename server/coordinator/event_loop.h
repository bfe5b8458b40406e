#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>

namespace seedfeed {

// The coordinator's one thread. Boost.Asio stays behind this header.
class EventLoop {
 public:
  using Callback = std::function<void()>;
  // Once it is reset its callback never runs again. The callback itself may reset it.
  using Subscription = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop();

  // Runs `callback` for as long as `fd` is ready. The descriptor must outlive the subscription.
  [[nodiscard]] Subscription OnReadable(int fd, Callback callback);
  [[nodiscard]] Subscription OnWritable(int fd, Callback callback);
  [[nodiscard]] Subscription OnSignal(std::initializer_list<int> signals, Callback callback);
  // Runs `callback` once, and never from within this call.
  [[nodiscard]] Subscription After(std::chrono::nanoseconds delay, Callback callback);

  void Run();
  // Runs what is ready now, and returns.
  void Poll();
  void Stop();

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace seedfeed
