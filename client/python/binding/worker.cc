// Binds a Python worker's end of the rings, and its template's end of the socket.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "client/python/binding/binding.h"
#include "common/base/limits.h"
#include "common/ipc/process.h"
#include "common/ipc/worker_link.h"
#include "proto/worker.pb.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;

// The coordinator's request that the template fork a worker, with that worker's descriptors.
struct ForkRequest {
  uint32_t number;
  Fds fds;
};

std::optional<ForkRequest> AwaitForkRequest(Wire& wire) {
  try {
    proto::ToWorker message;
    Fds fds = wire.Await(message);
    return ForkRequest{message.fork(), std::move(fds)};
  } catch (const Disconnected&) {
    return std::nullopt;
  }
}

// Runs `action` without the GIL. If the coordinator has gone, the worker exits silently, since it
// has nothing to save.
template <typename Action>
decltype(auto) OrExit(const Action& action) {
  try {
    const nb::gil_scoped_release unlocked;
    return action();
  } catch (const Disconnected&) {
    _exit(0);
  }
}

class PyWorkerLink {
 public:
  PyWorkerLink(const ForkRequest& request, pid_t coordinator)
      : link_(request.fds), stack_(request.fds.back()) {
    setpgid(0, 0);
    DieWith(coordinator);
    link_.Working(kSettingUp);
    proto::WorkerHello hello;
    hello.set_pid(getpid());
    link_.wire().Send(hello);
  }

  int stack_fd() const { return stack_->get(); }

  int DatasetFd() {
    return OrExit([this] { return link_.FirstJob().segments.at(0)->get(); });
  }

  nb::tuple Next() {
    link_.Working(kNoRow);
    const WorkerLink::Task task = OrExit([this] { return link_.Next(); });
    return nb::make_tuple(task.record.seed, task.record.epoch, AsList(task.samples),
                          FirstFieldOffset(task.record.batch_rows));
  }

  nb::ndarray<nb::numpy, uint8_t> Slot(uint64_t bytes, uint64_t prefetch) {
    Limits::Get().prefetch_bytes.Check("the memory for prefetched batches", bytes * prefetch);
    auto* mapping = new Mapping(link_.Slot(bytes));
    const nb::capsule owner(mapping, [](void* it) noexcept { delete static_cast<Mapping*>(it); });
    const size_t size = mapping->size();
    return {mapping->data(), 1, &size, owner};
  }

  void Working(int64_t row) {
    if (row < 0) link_.trace().Lap(kReadStage);
    link_.Working(row < 0 ? kNoRow : static_cast<uint32_t>(row));
  }

  void Succeed(const std::vector<uint64_t>& indices, uint64_t bytes) {
    std::byte* slot = link_.Slot(bytes).data();
    for (uint32_t row = 0; row < indices.size(); ++row) link_.RecordRow(slot, row, indices[row]);
    link_.Succeed(bytes);
  }

  void Fail(std::string_view error) { link_.Fail(error); }

 private:
  WorkerLink link_;
  SharedFd stack_;
};

}  // namespace

void BindWorker(nb::module_& module) {
  module.attr("STACK_SIGNAL") = kStackSignal;
  nb::class_<ForkRequest>(module, "ForkRequest").def_ro("number", &ForkRequest::number);
  nb::class_<Wire>(module, "Template")
      .def("__init__",
           [](Wire* self) {
             DieWith(getppid());
             new (self) Wire(PassedFd(0));
           })
      .def("await_fork_request", AwaitForkRequest);
  nb::class_<PyWorkerLink>(module, "WorkerLink")
      .def(nb::init<const ForkRequest&, pid_t>())
      .def_prop_ro("stack_fd", &PyWorkerLink::stack_fd)
      .def("dataset_fd", &PyWorkerLink::DatasetFd)
      .def("next", &PyWorkerLink::Next)
      .def("slot", &PyWorkerLink::Slot)
      .def("working", &PyWorkerLink::Working)
      .def("succeed", &PyWorkerLink::Succeed)
      .def("fail", &PyWorkerLink::Fail);
}

}  // namespace seedfeed
