#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>

namespace seedfeed {

// The event loop of the coordinator's only thread. It wraps Boost.Asio, which no other file
// includes.
class EventLoop {
 public:
  using Callback = std::function<void()>;
  // A callback stays registered while its Subscription lives. The callback may reset its own
  // subscription.
  using Subscription = std::shared_ptr<void>;

  EventLoop();
  ~EventLoop();

  // These run `callback` whenever `fd` is ready. The descriptor must outlive the subscription.
  [[nodiscard]] Subscription OnReadable(int fd, Callback callback);
  [[nodiscard]] Subscription OnWritable(int fd, Callback callback);
  [[nodiscard]] Subscription OnSignal(std::initializer_list<int> signals, Callback callback);
  // Runs `callback` once, and never from within this call.
  [[nodiscard]] Subscription After(std::chrono::nanoseconds delay, Callback callback);

  void Run();
  // Runs the callbacks that are ready now, and returns. The fuzzer uses this in place of Run.
  void Poll();
  void Stop();

 private:
  struct Context;
  std::unique_ptr<Context> context_;
};

}  // namespace seedfeed
