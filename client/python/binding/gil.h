#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace seedfeed {

// While the interpreter exits it ends any other thread that asks for the GIL by unwinding it, which
// would abort the process from within C++ frames. Such a thread is parked instead.
template <typename Take>
void TakeGilOrPark(const Take& take) {
  try {
    take();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

template <typename Action>
void WithoutGil(const Action& action) {
  PyThreadState* thread = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    action();
  } catch (...) {
    thrown = std::current_exception();
  }
  TakeGilOrPark([thread] { PyEval_RestoreThread(thread); });
  if (thrown) std::rethrow_exception(thrown);
}

// From within WithoutGil: runs Python's signal handlers, and throws what they raise.
inline void RunSignalHandlers() {
  PyGILState_STATE state{};
  TakeGilOrPark([&state] { state = PyGILState_Ensure(); });
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
  PyGILState_Release(state);
  if (raised) std::rethrow_exception(raised);
}

}  // namespace seedfeed
