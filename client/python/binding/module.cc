#include "client/python/binding/binding.h"
#include "common/base/machine.h"
#include "seedfeed/error.h"

namespace nb = nanobind;

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // nanobind would report a loader that is still held by a global or a daemon thread at exit.
  nb::set_leak_warnings(false);
  PyObject* error = PyErr_NewExceptionWithDoc(
      "seedfeed.Error", "The base of Seedfeed's own errors.", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const seedfeed::Error& ours) {
          // A file's name need not be UTF-8.
          const nb::object text =
              nb::bytes(ours.what()).attr("decode")("utf-8", "backslashreplace");
          PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
        }
      },
      error);
  module.attr("VERSION") = SEEDFEED_VERSION;
  module.def("usable_cores", seedfeed::UsableCores);
  seedfeed::BindScan(module);
  seedfeed::BindStream(module);
  seedfeed::BindPrefetcher(module);
  seedfeed::BindDaemonClient(module);
  seedfeed::BindSeeding(module);
  seedfeed::BindWorker(module);
  seedfeed::BindFork(module);
  seedfeed::BindOps(module);
}
