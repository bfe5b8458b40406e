// Binds the prefetcher, and lets it call engines and samplers that are written in Python.
#include "client/cpp/prefetcher.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "client/python/binding/binding.h"
#include "client/python/binding/gil.h"
#include "client/python/binding/rows.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;

// The Python types of Error and NotPending. They are set at import, and never freed.
nb::handle error_type;
nb::handle not_pending_type;

// Returns a method's name as an interned string, which Python looks up without hashing it again.
nb::handle Interned(const char* name) { return PyUnicode_InternFromString(name); }

// Presents a _engines.engine.Engine to the prefetcher.
class PyEngine : public Engine<nb::object> {
 public:
  explicit PyEngine(nb::handle engine) : engine_(engine) {}

  uint32_t Depth() override { return nb::cast<uint32_t>(CallPython(engine_.attr(names().depth))); }

  void Submit(std::span<const SharedRequest> requests) override {
    CallPython(engine_.attr(names().submit), std::vector(requests.begin(), requests.end()));
  }

  nb::object Take(const SharedRequest& request) override {
    try {
      return CallPython(engine_.attr(names().take), request);
    } catch (const nb::python_error& error) {
      if (error.matches(not_pending_type)) throw NotPending();
      if (error.matches(error_type)) std::throw_with_nested(Error("the engine failed"));
      throw;
    }
  }

  void Drop(const SharedRequest& request) override {
    CallPython(engine_.attr(names().drop), request);
  }

 private:
  struct Names {
    nb::handle depth = Interned("depth");
    nb::handle submit = Interned("submit");
    nb::handle take = Interned("take");
    nb::handle drop = Interned("drop");
  };
  static const Names& names() {
    static const Names interned;
    return interned;
  }

  nb::handle engine_;
};

// Runs `action`, which uses a PyEngine. The prefetcher needs to see a C++ Error, so PyEngine::Take
// wraps Python's sf.Error in one. This function unwraps it.
template <typename Action>
auto RaisingPythonsError(const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    std::rethrow_if_nested(error);
    throw;
  }
}

// Presents a _orders.sampler_steps.SamplerSteps to the prefetcher.
class PySteps : public Steps {
 public:
  explicit PySteps(nb::handle steps) : steps_(steps) {}

  std::vector<Step> List(const Cursor& from, size_t count, bool due) override {
    return nb::cast<std::vector<Step>>(
        CallPython(steps_.attr("list_from"), AsTuple(from), count, due));
  }

 private:
  nb::handle steps_;
};

using PyPrefetcher = Prefetcher<nb::object>;

nb::object NextBatch(PyPrefetcher& self, Progress& progress, Progress::PassId pass,
                     nb::handle steps, nb::handle engine, uint32_t sharers) {
  PyEngine called_engine(engine);
  PySteps called_steps(steps);
  Steps* listed = &called_steps;
  if (nb::isinstance<PlannedSteps>(steps)) listed = nb::inst_ptr<PlannedSteps>(steps);
  const std::optional<PyPrefetcher::Taken> taken = RaisingPythonsError(
      [&] { return self.Next(progress, pass, *listed, called_engine, sharers); });
  if (!taken) return nb::none();
  const Step& step = taken->request->step;
  return nb::make_tuple(taken->batch, AsTuple(step.at), step.number, step.after);
}

template <typename T>
nb::bytes AsBytes(std::span<T> values) {
  return nb::bytes(values.data(), values.size_bytes());
}

}  // namespace

void BindPrefetcher(nb::module_& module) {
  error_type = nb::object(module.attr("Error")).release();
  not_pending_type = nb::exception<NotPending>(module, "NotPending", error_type).release();
  nb::class_<Request>(module, "Request")
      .def_ro("step", &Request::step)
      .def_ro("urgent", &Request::urgent);
  module.def("new_request", NewRequest);
  nb::class_<Rows>(module, "Rows")
      .def_static("counted", Rows::Counted)
      .def(nb::init<const Step&, const std::vector<uint64_t>&>())
      .def("__len__", &Rows::size)
      .def_prop_ro("indices", [](Rows& self) { return AsBytes(self.header().indices()); })
      .def_prop_ro("valid", [](Rows& self) { return AsBytes(self.header().valid()); })
      .def_prop_ro("objects", [](const Rows& self) { return AsBytes(std::span(self.objects())); })
      .def_prop_ro("replaced", &Rows::CountReplaced);
  nb::class_<PlannedSteps>(module, "PlannedSteps")
      .def(nb::init<Plan&, bool, bool>(), nb::keep_alive<1, 2>());
  nb::class_<PyPrefetcher>(module, "Prefetcher")
      .def(nb::init<>())
      .def("next", NextBatch)
      .def("withdraw",
           [](PyPrefetcher& self, nb::handle engine) {
             PyEngine called(engine);
             self.Withdraw(called);
           })
      .def("clear", [](PyPrefetcher& self, nb::handle engine) {
        PyEngine called(engine);
        self.Clear(called);
      });
  module.def("take_out_of_turn", [](const Step& step, nb::handle engine) {
    PyEngine called(engine);
    return RaisingPythonsError([&] { return TakeOutOfTurn(step, called); });
  });
}

}  // namespace seedfeed
