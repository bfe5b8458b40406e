#include "client/python/binding/binding.h"
#include "common/base/machine.h"
#include "seedfeed/error.h"

namespace nb = nanobind;

namespace {

template <typename Ours>
void Translate(const std::exception_ptr& thrown, void* type) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Ours& ours) {
    // A file's name need not be UTF-8.
    const nb::object text = nb::bytes(ours.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(static_cast<PyObject*>(type), text.ptr());
  }
}

}  // namespace

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  // nanobind would report a loader that is still held by a global or a daemon thread at exit.
  nb::set_leak_warnings(false);
  PyObject* error = PyErr_NewExceptionWithDoc(
      "seedfeed.Error", "The base of Seedfeed's own errors.", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(error);
  nb::register_exception_translator(Translate<seedfeed::Error>, error);
  PyObject* fault = PyErr_NewException("seedfeed._core.Fault", error, nullptr);
  module.attr("Fault") = nb::handle(fault);
  nb::register_exception_translator(Translate<seedfeed::Fault>, fault);
  module.attr("VERSION") = SEEDFEED_VERSION;
  module.def("usable_cores", seedfeed::UsableCores);
  seedfeed::BindStorage(module);
  seedfeed::BindScan(module);
  seedfeed::BindStream(module);
  seedfeed::BindPrefetcher(module);
  seedfeed::BindDaemonClient(module);
  seedfeed::BindSeeding(module);
  seedfeed::BindWorker(module);
  seedfeed::BindFork(module);
  seedfeed::BindOps(module);
  seedfeed::BindLocalCaches(module);
  seedfeed::BindLocal(module);
  seedfeed::BindDocuments(module);
  seedfeed::BindDigest(module);
}
