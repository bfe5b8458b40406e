#include "server/coordinator/event_loop.h"

#include <fcntl.h>

// clang-format off
#include <utility>  // Boost 1.74's Asio needs it first.
// clang-format on

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>

#include "common/base/fail.h"
#include "common/ipc/fd.h"

namespace seedfeed {
namespace {

namespace asio = boost::asio;
using Descriptor = asio::posix::stream_descriptor;

// Keeps `wait(object, handler)` pending for as long as the subscription lives.
template <typename Object, typename Wait>
struct Watch : std::enable_shared_from_this<Watch<Object, Wait>> {
  Watch(std::shared_ptr<Object> object, Wait wait, EventLoop::Callback callback, bool repeat)
      : object(std::move(object)), wait(wait), callback(std::move(callback)), repeat(repeat) {}

  void Arm() {
    wait(*object, [weak = this->weak_from_this()](const boost::system::error_code& error, auto...) {
      EventLoop::Callback callback;  // It is copied, since it may end its own subscription.
      if (const auto self = weak.lock(); self && !error) callback = self->callback;
      if (!callback) return;
      callback();
      if (const auto self = weak.lock(); self && self->repeat) self->Arm();
    });
  }

  std::shared_ptr<Object> object;
  Wait wait;
  EventLoop::Callback callback;
  bool repeat;
};

template <typename Object, typename Wait>
EventLoop::Subscription Subscribe(std::shared_ptr<Object> object, Wait wait,
                                  EventLoop::Callback callback, bool repeat = true) {
  auto watch =
      std::make_shared<Watch<Object, Wait>>(std::move(object), wait, std::move(callback), repeat);
  watch->Arm();
  return watch;
}

constexpr auto kPlainWait = [](auto& object, auto handler) {
  object.async_wait(std::move(handler));
};

// A descriptor that Asio watches but does not own. release() removes it from epoll, which closing
// it would not do while another process holds a copy.
struct Borrowed : Descriptor {
  Borrowed(asio::io_context& io, int fd, Fd copy) : Descriptor(io, fd), copy(std::move(copy)) {}
  ~Borrowed() { release(); }
  Fd copy;
};

}  // namespace

struct EventLoop::Context {
  asio::io_context io{1};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}
EventLoop::~EventLoop() = default;

EventLoop::Subscription EventLoop::OnReadable(int fd, Callback callback) {
  return Subscribe(
      std::make_shared<Borrowed>(context_->io, fd, Fd()),
      [](Descriptor& it, auto handler) {
        it.async_wait(Descriptor::wait_read, std::move(handler));
      },
      std::move(callback));
}

EventLoop::Subscription EventLoop::OnWritable(int fd, Callback callback) {
  // epoll accepts each descriptor only once, and this one is already watched for reading.
  Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) FailErrno("cannot watch a socket");
  const int number = copy.get();
  return Subscribe(
      std::make_shared<Borrowed>(context_->io, number, std::move(copy)),
      [](Descriptor& it, auto handler) {
        it.async_wait(Descriptor::wait_write, std::move(handler));
      },
      std::move(callback));
}

EventLoop::Subscription EventLoop::OnSignal(std::initializer_list<int> signals, Callback callback) {
  auto set = std::make_shared<asio::signal_set>(context_->io);
  for (const int signal : signals) set->add(signal);
  return Subscribe(std::move(set), kPlainWait, std::move(callback));
}

EventLoop::Subscription EventLoop::After(std::chrono::nanoseconds delay, Callback callback) {
  return Subscribe(std::make_shared<asio::steady_timer>(context_->io, delay), kPlainWait,
                   std::move(callback), false);
}

void EventLoop::Run() { context_->io.run(); }
void EventLoop::Poll() { context_->io.poll(); }
void EventLoop::Stop() { context_->io.stop(); }

}  // namespace seedfeed
