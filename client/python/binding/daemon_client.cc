// Binds DaemonClient, and makes it safe for Python's threads, signal handlers and forks.
#include "client/cpp/daemon_client.h"

#include <fcntl.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <thread>

#include "client/python/binding/binding.h"
#include "client/python/binding/gil.h"
#include "client/python/binding/rows.h"
#include "client/python/binding/scan.h"
#include "common/base/fail.h"
#include "common/base/json.h"
#include "common/ipc/substitute_segment.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;
using Buffer = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig>;

std::string AsString(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

SharedFd SegmentOf(const char* name, const std::vector<Buffer>& buffers) {
  std::vector<std::span<const std::byte>> parts;
  parts.reserve(buffers.size());
  for (const Buffer& part : buffers) {
    parts.push_back(std::as_bytes(std::span(part.data(), part.size())));
  }
  return MakeConstantSegment(name, parts);
}

// Duplicates the trainer's stdout or stderr, so that its workers can print to it.
SharedFd DuplicateOutput(int fd) {
  Fd copy = Duplicate(fd);
  if (!copy) copy = Fd(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (!copy) FailErrno("cannot pass on the standard output");
  return Share(std::move(copy));
}

OpenRequest PythonRequest(const proto::Job& job, uint64_t samples, uint32_t workers,
                          uint64_t workers_id, const KeptScan* scan, bool could_be_native) {
  OpenRequest request = MakeOpenRequest(job, samples, MixSizesOf(job, scan));
  request.open.mutable_python()->set_wants_caches(true);
  request.open.mutable_python()->set_could_be_native(could_be_native);
  request.open.mutable_python()->set_workers(workers);
  if (scan != nullptr && IsDistant(scan->catalog())) request.open.mutable_store();
  request.open.set_workers_id(workers_id);
  return request;
}

// A DaemonClient that any Python thread may call. Poll holds the lock for at most one wait slice,
// so that other threads get their turn. Connecting, scanning, opening and asking for the status
// hold it until the daemon answers.
class PyDaemonClient {
 public:
  PyDaemonClient(const nb::bytes& socket, const nb::bytes& executable, uint32_t workers,
                 uint64_t cache, double reconnect_timeout, const proto::StoreSettings& disk_cache)
      : client_(std::make_unique<DaemonClient>(Endpoint{AsString(socket), AsString(executable),
                                                        workers, cache, reconnect_timeout,
                                                        [this] {
                                                          RunSignalHandlers();
                                                          CheckOpen();
                                                        },
                                                        /*timeout=*/0, disk_cache})) {}
  PyDaemonClient(const PyDaemonClient&) = delete;
  ~PyDaemonClient() {
    if (fork_detector_.inherited()) Forget();
  }

  KeptScan Scan(const proto::Job& job) {
    ScanResult scan;
    Blocking([&] { scan = client_->Scan(job.source()); });
    return KeptScan(std::move(scan));
  }

  nb::list OpenNative(OpenRequest request) {
    BatchLayout layout;
    Blocking([&] {
      client_->Open(std::move(request));
      layout = client_->layout();
    });
    layout_ = layout;
    return AsList(layout);
  }

  void OpenSnapshot(OpenRequest request, int requests_fd) {
    request.open.mutable_python()->set_snapshot(true);
    Fd requests = Duplicate(requests_fd);
    if (!requests) FailErrno("cannot pass on the trainer's snapshot");
    request.fds.insert(request.fds.begin(), Share(std::move(requests)));
    Blocking([&] { client_->Open(std::move(request)); });
  }

  void OpenTemplate(OpenRequest request, const std::vector<nb::bytes>& argv,
                    const std::vector<nb::bytes>& environment, const nb::bytes& directory,
                    const std::vector<Buffer>& dataset) {
    proto::PythonCommand& command = *request.open.mutable_python();
    for (const nb::bytes& word : argv) command.add_argv(AsString(word));
    for (const nb::bytes& entry : environment) command.add_environment(AsString(entry));
    command.set_directory(AsString(directory));
    command.set_output_in_envelope(true);
    Blocking([&] {
      const SharedFd output =
          PutInEnvelope({DuplicateOutput(STDOUT_FILENO), DuplicateOutput(STDERR_FILENO)});
      request.fds.insert(request.fds.begin(),
                         {SegmentOf("seedfeed-dataset", dataset), output, output});
      client_->Open(std::move(request));
    });
  }

  void DismissWorkers() {
    if (closed_ || fork_detector_.inherited() || owner_ == std::this_thread::get_id()) return;
    Blocking([this] { client_->DismissWorkers(); });
  }

  uint32_t Depth() const { return depth_; }

  void Submit(std::vector<SharedRequest> requests) {
    CheckOpen();
    NonBlocking([this, requests = std::move(requests)] { client_->Submit(requests); });
  }

  nb::object Poll(const SharedRequest& request) {
    std::optional<Delivery> delivery;
    Blocking([&] { delivery = client_->Poll(request); });
    return delivery ? Wrap(request->step, std::move(*delivery)) : nb::none();
  }

  void Wake() {
    const std::lock_guard queue_lock(queue_mutex_);
    if (const SharedFd doorbell = doorbell_.lock()) Duplex::Ring(*doorbell);
  }

  void Drop(const SharedRequest& request) {
    if (!closed_ && !fork_detector_.inherited()) {
      NonBlocking([this, request] { client_->Drop(request); });
    }
  }

  std::pair<std::string, uint32_t> Status() {
    std::pair<std::string, uint32_t> status;
    Blocking([&] { status = {ToJson(client_->Status()), client_->daemon_restarts()}; });
    return status;
  }

  void Close() {
    closed_ = true;
    if (fork_detector_.inherited()) return Forget();
    // A signal handler may call this while its own thread is within another call. That call holds
    // the lock, and destroys the client as it unwinds.
    if (owner_ == std::this_thread::get_id()) return;
    WithoutGil([this] { const Guard guard(*this); });
  }

 private:
  // Holds the lock and notes which thread has it. If Close has been called by the time it is
  // released, it destroys the client.
  class Guard {
   public:
    explicit Guard(PyDaemonClient& self) : self_(self), lock_(self.mutex_) {
      self.owner_ = std::this_thread::get_id();
    }
    Guard(const Guard&) = delete;
    ~Guard() {
      if (self_.closed_) self_.client_.reset();
      self_.owner_ = std::thread::id();
    }

   private:
    PyDaemonClient& self_;
    std::lock_guard<std::mutex> lock_;
  };

  // Closes a forked child's copies of the descriptors. If the process forked while another thread
  // was in a call, the client may be half updated. Leaking it is then safe, and destroying it is
  // not.
  void Forget() {
    if (owner_ != std::thread::id()) std::ignore = client_.release();
    client_.reset();
  }

  void CheckOpen() const {
    if (closed_) Fail("the loader is closed");
    if (fork_detector_.inherited()) {
      Fail("the loader is closed: it was made before this process forked");
    }
  }

  // Runs an action that may wait, with the lock held and the GIL released.
  template <typename Action>
  void Blocking(const Action& action) {
    CheckOpen();
    if (owner_ == std::this_thread::get_id()) Fail("the loader is busy reaching its daemon");
    WithoutGil([&] {
      const Guard guard(*this);
      CheckOpen();
      RunQueued();
      action();
      depth_ = client_->Depth();
      const std::lock_guard queue_lock(queue_mutex_);
      doorbell_ = client_->doorbell();
    });
  }

  // Runs an action that never waits. If the lock is taken, the action is queued for whichever call
  // takes it next. The GIL is never released here, so the prefetcher's bookkeeping and the calls
  // that it describes are one step to every other thread.
  void NonBlocking(std::function<void()> action) {
    {
      const std::lock_guard queue_lock(queue_mutex_);
      queued_.push_back(std::move(action));
    }
    if (owner_ != std::thread::id()) return;
    if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) RunQueued();
  }

  // The caller must hold mutex_.
  void RunQueued() {
    for (;;) {
      std::unique_lock queue_lock(queue_mutex_);
      if (queued_.empty()) return;
      const std::function<void()> action = std::move(queued_.front());
      queued_.pop_front();
      queue_lock.unlock();
      action();
    }
  }

  // Returns the tuple that _core.pyi calls _Delivery. Its array holds the slot's lease.
  nb::object Wrap(const Step& step, Delivery delivery) const {
    using Lease = std::shared_ptr<std::byte>;
    std::byte* data = delivery.memory.get();
    const nb::capsule owner(new Lease(std::move(delivery.memory)),
                            [](void* lease) noexcept { delete static_cast<Lease*>(lease); });
    const size_t size = delivery.bytes;
    nb::list offsets;
    for (size_t i = 0; i < std::max<size_t>(layout_.fields().size(), 1); ++i) {
      offsets.append(layout_.Offset(i, delivery.rows));
    }
    return nb::make_tuple(Rows(step, data, delivery.rows),
                          nb::ndarray<nb::numpy, uint8_t>(data, 1, &size, owner), offsets,
                          delivery.must_copy);
  }

  ForkDetector fork_detector_;
  std::atomic<bool> closed_ = false;
  std::mutex mutex_;
  std::atomic<std::thread::id> owner_;  // The thread that is within Blocking, if there is one.
  std::unique_ptr<DaemonClient> client_;
  std::atomic<uint32_t> depth_ = 0;
  std::mutex queue_mutex_;
  std::deque<std::function<void()>> queued_;
  std::weak_ptr<const Fd> doorbell_;  // Guarded by queue_mutex_.
  BatchLayout layout_;                // Guarded by the GIL.
};

}  // namespace

nb::list AsList(const BatchLayout& layout) {
  nb::list fields;
  for (const FieldSpec& field : layout.fields()) {
    fields.append(nb::make_tuple(field.name, NameOf(field.dtype), nb::tuple(nb::cast(field.shape)),
                                 field.channels_last, proto::Field::Kind_Name(field.kind),
                                 field.view, field.alone));
  }
  return fields;
}

void BindDaemonClient(nb::module_& module) {
  module.def("constant_segment", [](const char* name, const std::vector<Buffer>& buffers) {
    const int fd = fcntl(SegmentOf(name, buffers)->get(), F_DUPFD_CLOEXEC, 3);
    if (fd < 0) FailErrno("cannot create shared memory");
    return fd;
  });
  nb::class_<OpenRequest>(module, "OpenRequest")
      .def_static("of_python", PythonRequest, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
                  nb::arg().none(), nb::arg())
      .def_static("of_source",
                  [](const proto::Job& job, const KeptScan& scan) {
                    return MakeOpenRequest(job, scan.Whole());
                  })
      .def("serve_lanes",
           [](OpenRequest& self, uint32_t stride) {
             self.open.mutable_python()->set_lane_stride(stride);
           })
      .def("limit_substitutes", [](OpenRequest& self, const SubstitutePool& pool) {
        AttachSubstitutes(pool, self.open, self.fds);
      });
  nb::class_<PyDaemonClient>(module, "DaemonClient", nb::is_weak_referenceable())
      .def(nb::init<const nb::bytes&, const nb::bytes&, uint32_t, uint64_t, double,
                    const proto::StoreSettings&>())
      .def("scan", &PyDaemonClient::Scan)
      .def("open_native", &PyDaemonClient::OpenNative)
      .def("open_snapshot", &PyDaemonClient::OpenSnapshot)
      .def("open_template", &PyDaemonClient::OpenTemplate)
      .def("dismiss_workers", &PyDaemonClient::DismissWorkers)
      .def("depth", &PyDaemonClient::Depth)
      .def("submit", &PyDaemonClient::Submit)
      .def("poll", &PyDaemonClient::Poll)
      .def("wake", &PyDaemonClient::Wake)
      .def("drop", &PyDaemonClient::Drop)
      .def("status", &PyDaemonClient::Status)
      .def("close", &PyDaemonClient::Close);
}

}  // namespace seedfeed
