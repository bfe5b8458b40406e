// Helpers for C++ code that releases the GIL or calls back into Python.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <exception>

namespace seedfeed {

// Runs `action`, which may take the GIL.
//
// While the interpreter exits, it ends any other thread that asks for the GIL by unwinding that
// thread's stack. Unwinding through our C++ frames would abort the process, so such a thread sleeps
// here until the process ends.
template <typename Action>
void RunOrPark(const Action& action) {
  try {
    action();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

// Runs `action` with the GIL released, and rethrows its exception once the GIL is held again.
template <typename Action>
void WithoutGil(const Action& action) {
  PyThreadState* thread = PyEval_SaveThread();
  std::exception_ptr thrown;
  try {
    action();
  } catch (...) {
    thrown = std::current_exception();
  }
  RunOrPark([thread] { PyEval_RestoreThread(thread); });
  if (thrown) std::rethrow_exception(thrown);
}

// Runs Python's signal handlers and throws what they raise. Call it only within WithoutGil.
inline void RunSignalHandlers() {
  PyGILState_STATE state{};
  RunOrPark([&state] { state = PyGILState_Ensure(); });
  std::exception_ptr raised;
  if (PyErr_CheckSignals() != 0) raised = std::make_exception_ptr(nanobind::python_error());
  PyGILState_Release(state);
  if (raised) std::rethrow_exception(raised);
}

// Calls a Python function and throws what it raises. Use this in place of nanobind's own call:
// Python code may release and retake the GIL at any time, so the call needs RunOrPark.
template <typename... Args>
nanobind::object CallPython(nanobind::handle function, const Args&... args) {
  const nanobind::tuple arguments = nanobind::make_tuple(args...);
  PyObject* result = nullptr;
  RunOrPark([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (result == nullptr) throw nanobind::python_error();
  return nanobind::steal(result);
}

}  // namespace seedfeed
