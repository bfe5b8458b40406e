// Binds common/stream: jobs, plans and a loader's progress.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "client/cpp/open_request.h"
#include "client/python/binding/binding.h"
#include "common/base/job.h"
#include "common/base/json.h"
#include "common/stream/custom_plan.h"
#include "common/stream/progress.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig>;

void BindJob(nb::module_& module) {
  nb::class_<proto::Job>(module, "Job")
      .def(
          "__init__",
          [](proto::Job* self, std::string_view json, const std::optional<Vector<uint64_t>>& subset,
             const std::optional<Vector<double>>& weights) {
            proto::Job job = ParseJob(json, {});
            if (subset) job.mutable_subset()->Add(subset->data(), subset->data() + subset->size());
            if (weights) {
              job.mutable_sampler()->mutable_weighted()->mutable_weights()->Add(
                  weights->data(), weights->data() + weights->size());
            }
            new (self) proto::Job(std::move(job));
          },
          "json"_a, "subset"_a = nb::none(), "weights"_a = nb::none())
      .def("tuned",
           [](proto::Job job, std::string_view json) {
             job.clear_timeout();
             job.clear_prefetch();
             job.MergeFrom(ParseJob(json, {}));
             return job;
           })
      .def("json", [](proto::Job job, uint64_t seed) {
        job.set_seed(seed);
        return ToJson(job, true);
      });
}

void BindPlan(nb::module_& module) {
  nb::class_<Step>(module, "Step")
      .def_prop_ro("cursor", [](const Step& self) { return AsTuple(self.at); })
      .def_prop_ro("samples", [](const Step& self) { return AsList(self.samples); });
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const proto::Job&, uint64_t>())
      .def_static("of_source", MakePlan)
      .def_prop_ro("length", &Plan::length)
      .def_prop_ro("steps", &Plan::steps)
      .def_prop_ro("rows_in_epoch", &Plan::rows_in_epoch)
      .def_prop_ro("global_batch", &Plan::global_batch)
      .def("position_of_step", &Plan::PositionOfStep)
      .def("has_step", &Plan::HasStep)
      .def("step_at", [](Plan& plan, const CursorTuple& at, bool with_samples) {
        if (!plan.HasStep(AsCursor(at).position)) throw nb::index_error("there is no such step");
        return plan.StepAt(AsCursor(at), with_samples);
      });
  nb::class_<CustomPlan>(module, "CustomPlan")
      .def(
          "__init__",
          [](CustomPlan* self, const CursorTuple& start, uint64_t indices_before,
             std::optional<uint32_t> batch_size, uint32_t rank, uint32_t world_size) {
            new (self) CustomPlan(AsCursor(start), indices_before, batch_size, rank, world_size);
          },
          "start"_a, "indices_before"_a, "batch_size"_a.none(), "rank"_a, "world_size"_a)
      .def("next", [](CustomPlan& self, const std::vector<uint64_t>& indices) {
        return self.Next(indices);
      });
}

void BindProgress(nb::module_& module) {
  nb::class_<Progress>(module, "Progress")
      .def(
          "__init__",
          [](Progress* self, const proto::Job& job, uint64_t samples, std::string_view dataset,
             std::optional<uint64_t> length, uint64_t seed, bool fixed_seed,
             const std::optional<std::pair<std::string, uint32_t>>& custom) {
            proto::State identity = Identify(job, samples, dataset);
            if (custom) {
              identity.mutable_custom()->set_name(custom->first);
              identity.mutable_custom()->set_world_size(custom->second);
            }
            new (self) Progress(identity, length, seed, fixed_seed,
                                (custom ? custom->second : job.world_size()) > 1);
          },
          "job"_a, "samples"_a, "dataset"_a, "length"_a.none(), "seed"_a, "fixed_seed"_a,
          "custom"_a.none())
      .def_prop_ro("cursor", [](const Progress& self) { return AsTuple(self.cursor()); })
      .def_prop_ro("saved", [](const Progress& self) { return AsTuple(self.Saved()); })
      .def_prop_ro("upcoming", [](const Progress& self) { return AsTuple(self.Upcoming()); })
      .def_prop_ro("current_pass", &Progress::pass)
      .def_prop_ro("running", &Progress::running)
      .def("begin", &Progress::Begin)
      .def("advance", &Progress::Advance)
      .def("end_pass", &Progress::EndPass)
      .def("set_epoch", &Progress::SetEpoch)
      .def("restore", &Progress::Restore)
      .def("take_over", &Progress::TakeOver)
      .def("state", [](const Progress& self, uint64_t seed, uint64_t epoch, uint64_t position) {
        return self.State({seed, epoch, position});
      });
}

}  // namespace

void BindStream(nb::module_& module) {
  BindJob(module);
  BindPlan(module);
  BindProgress(module);
}

}  // namespace seedfeed
