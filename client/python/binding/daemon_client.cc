#include <fcntl.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <thread>

#include "client/cpp/open_request.h"
#include "client/cpp/prefetcher.h"
#include "client/python/binding/binding.h"
#include "client/python/binding/gil.h"
#include "common/base/fail.h"
#include "common/base/json.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;
using Buffer = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig>;

std::string AsString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// The trainer's stdout or stderr, for its workers to print to.
SharedFd Duplicate(int fd) {
  Fd copy(fcntl(fd, F_DUPFD_CLOEXEC, 3));
  if (!copy) copy = Fd(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!copy) FailErrno("cannot pass on the standard output");
  return Share(std::move(copy));
}

// A DaemonClient that any Python thread may call. No call holds the lock for longer than one wait
// slice, bar connecting and scanning, so that signal handlers and other threads get their turn.
class PyDaemonClient {
 public:
  PyDaemonClient(const nb::bytes& socket, const nb::bytes& executable, uint32_t workers,
                 uint64_t cache, double reconnect_timeout)
      : client_(std::make_unique<DaemonClient>(Endpoint{AsString(socket), AsString(executable),
                                                        workers, cache, reconnect_timeout, [this] {
                                                          RunSignalHandlers();
                                                          CheckOpen();
                                                        }})) {}
  PyDaemonClient(const PyDaemonClient&) = delete;
  ~PyDaemonClient() {
    // Another thread may have been in the middle of a call when the process forked.
    if (fork_detector_.inherited() && owner_ != std::thread::id()) {
      std::ignore = prefetcher_.release();
      std::ignore = client_.release();
    }
  }

  Index Scan(const proto::Job& job) {
    Index index;
    Locked([&] { index = client_->Scan(job.source()); });
    return index;
  }

  // Returns each field's name, dtype and shape, and whether its channels are last.
  nb::list OpenNative(const proto::Job& job, const Index& index) {
    BatchLayout layout;
    Locked([&] {
      prefetcher_ = std::make_unique<Prefetcher>(*client_, job, MakePlan(job, index), true);
      client_->Open(MakeOpenRequest(job, index));
      layout = client_->layout();
    });
    layout_ = layout;
    nb::list fields;
    for (const FieldSpec& field : layout.fields()) {
      fields.append(
          nb::make_tuple(field.name, NameOf(field.dtype), field.shape, field.channels_last));
    }
    return fields;
  }

  void OpenPython(const proto::Job& job, uint64_t samples, bool across_epochs, uint32_t workers,
                  const std::vector<nb::bytes>& argv, const std::vector<nb::bytes>& environment,
                  const nb::bytes& directory, const std::vector<Buffer>& dataset) {
    OpenRequest request = MakeOpenRequest(job, samples);
    proto::PythonCommand& command = *request.open.mutable_python();
    for (const nb::bytes& word : argv) command.add_argv(AsString(word));
    for (const nb::bytes& entry : environment) command.add_environment(AsString(entry));
    command.set_directory(AsString(directory));
    command.set_workers(workers);
    std::vector<std::span<const std::byte>> parts;
    parts.reserve(dataset.size());
    for (const Buffer& part : dataset)
      parts.push_back(std::as_bytes(std::span(part.data(), part.size())));
    Locked([&] {
      prefetcher_ = std::make_unique<Prefetcher>(*client_, job, Plan(job, samples), across_epochs);
      request.fds = {MakeConstantSegment("seedfeed-dataset", parts), Duplicate(STDOUT_FILENO),
                     Duplicate(STDERR_FILENO)};
      client_->Open(std::move(request));
    });
  }

  nb::object PollStep(uint64_t seed, uint64_t epoch, uint64_t position) {
    std::optional<Delivery> delivery;
    Locked([&] { delivery = prefetcher_->Poll({seed, epoch, position}); });
    return Wrap(delivery);
  }

  DaemonClient::Ticket Peek(uint64_t seed, uint64_t epoch, uint64_t position) {
    DaemonClient::Ticket ticket = 0;
    Locked([&] { ticket = prefetcher_->Peek({seed, epoch, position}); });
    return ticket;
  }

  DaemonClient::Ticket Submit(uint64_t seed, uint64_t epoch, uint64_t position,
                              const std::vector<std::pair<uint64_t, uint64_t>>& samples,
                              bool urgent) {
    DaemonClient::Request request{
        {seed, epoch, position}, {}, static_cast<uint32_t>(samples.size()), urgent};
    for (const auto& [index, visit] : samples) request.samples.push_back({index, visit});
    DaemonClient::Ticket ticket = 0;
    Locked([&] {
      ticket = client_->Submit(std::move(request));
      client_->Flush();
    });
    return ticket;
  }

  nb::object Poll(DaemonClient::Ticket ticket) {
    std::optional<Delivery> delivery;
    Locked([&] { delivery = client_->Poll(ticket); });
    return Wrap(delivery);
  }

  void Drop(DaemonClient::Ticket ticket) {
    if (!closed_ && !fork_detector_.inherited()) Locked([&] { client_->Drop(ticket); });
  }

  uint32_t Prefetch() {
    uint32_t depth = 0;
    Locked([&] { depth = client_->prefetch(); });
    return depth;
  }

  // The daemon's status as JSON, and how often a daemon has been lost.
  std::pair<std::string, uint32_t> Status() {
    std::pair<std::string, uint32_t> status;
    Locked([&] { status = {ToJson(client_->Status()), client_->daemon_restarts()}; });
    return status;
  }

  void Close() {
    closed_ = true;
    // From a signal handler within a call, that call finishes the closing as it unwinds.
    if (fork_detector_.inherited() || owner_ == std::this_thread::get_id()) return;
    WithoutGil([this] { const Turn turn(*this); });
  }

 private:
  class Turn {
   public:
    explicit Turn(PyDaemonClient& client) : client_(client), lock_(client.mutex_) {
      client.owner_ = std::this_thread::get_id();
    }
    Turn(const Turn&) = delete;
    ~Turn() {
      if (client_.closed_) {
        client_.prefetcher_.reset();
        client_.client_.reset();
      }
      client_.owner_ = std::thread::id();
    }

   private:
    PyDaemonClient& client_;
    std::lock_guard<std::mutex> lock_;
  };

  void CheckOpen() const {
    if (closed_) Fail("the loader is closed");
    if (fork_detector_.inherited())
      Fail("the loader is closed: it was made before this process forked");
  }

  template <typename Action>
  void Locked(const Action& action) {
    CheckOpen();
    if (owner_ == std::this_thread::get_id()) Fail("the loader is busy reaching its daemon");
    WithoutGil([&] {
      const Turn turn(*this);
      CheckOpen();
      action();
    });
  }

  // None, or (rows, the slot as an array of bytes, each field's offset, whether to copy).
  nb::object Wrap(std::optional<Delivery>& delivery) const {
    if (!delivery) return nb::none();
    using Lease = std::shared_ptr<std::byte>;
    std::byte* data = delivery->memory.get();
    const nb::capsule owner(new Lease(std::move(delivery->memory)),
                            [](void* lease) noexcept { delete static_cast<Lease*>(lease); });
    const size_t size = delivery->bytes;
    nb::list offsets;
    for (size_t i = 0; i < std::max<size_t>(layout_.fields().size(), 1); ++i) {
      offsets.append(layout_.Offset(i, delivery->rows));
    }
    return nb::make_tuple(delivery->rows, nb::ndarray<nb::numpy, uint8_t>(data, 1, &size, owner),
                          offsets, delivery->must_copy);
  }

  ForkDetector fork_detector_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;
  std::unique_ptr<DaemonClient> client_;
  std::unique_ptr<Prefetcher> prefetcher_;
  BatchLayout layout_;  // Guarded by the GIL.
};

}  // namespace

void BindDaemonClient(nb::module_& module) {
  nb::class_<Index>(module, "Index")
      .def_prop_ro("samples", [](const Index& index) { return index.catalog.samples(); })
      .def_prop_ro("fingerprint", [](const Index& index) { return index.catalog.fingerprint(); })
      .def_prop_ro("classes", [](const Index& index) {
        nb::list classes;
        for (const std::string& name : index.catalog.classes()) {
          classes.append(nb::bytes(name.data(), name.size()));
        }
        return classes;
      });
  nb::class_<PyDaemonClient>(module, "Feed", nb::is_weak_referenceable())
      .def(nb::init<const nb::bytes&, const nb::bytes&, uint32_t, uint64_t, double>())
      .def("scan", &PyDaemonClient::Scan)
      .def("open_native", &PyDaemonClient::OpenNative)
      .def("open_python", &PyDaemonClient::OpenPython)
      .def("poll_step", &PyDaemonClient::PollStep)
      .def("peek", &PyDaemonClient::Peek)
      .def("submit", &PyDaemonClient::Submit)
      .def("poll", &PyDaemonClient::Poll)
      .def("drop", &PyDaemonClient::Drop)
      .def_prop_ro("prefetch", &PyDaemonClient::Prefetch)
      .def("status", &PyDaemonClient::Status)
      .def("close", &PyDaemonClient::Close);
}

}  // namespace seedfeed
