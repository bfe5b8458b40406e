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
#include "client/python/binding/gil.h"
#include "client/python/binding/scan.h"
#include "common/base/job.h"
#include "common/base/json.h"
#include "common/base/limits.h"
#include "common/stream/custom_plan.h"
#include "common/stream/progress.h"
#include "common/stream/substitutes.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;
using namespace nb::literals;

constexpr const char* kSecretsLeftOut =
    "the job leaves out the queries and passwords of its URLs, which may be secret; add them to "
    "run it, or use s3:// URLs";

// Copies the values that a source holds itself. The two may have different transforms.
void CopyValues(const proto::Source& from, proto::Source& to) {
  *to.mutable_subset() = from.subset();
  if (from.has_packed()) *to.mutable_packed() = from.packed();
  if (from.has_images()) *to.mutable_images() = from.images();
  if (from.has_arrays()) *to.mutable_arrays() = from.arrays();
  const std::vector<proto::Source*> parts = MutablePartsOf(to);
  for (int i = 0; i < std::min<int>(PartsOf(from).size(), std::ssize(parts)); ++i)
    CopyValues(PartsOf(from)[i], *parts[i]);
}

void BindJob(nb::module_& module) {
  nb::class_<proto::Job>(module, "Job")
      .def(
          "__init__",
          [](proto::Job* self, std::string_view json, const std::optional<Vector<uint64_t>>& subset,
             const std::optional<Vector<double>>& weights) {
            proto::Job job = ParseJob(json, {});
            if (subset) job.mutable_subset()->Add(subset->data(), subset->data() + subset->size());
            if (weights) {
              proto::Sampler& sampler = *job.mutable_sampler();
              auto* values = sampler.has_buckets() ? sampler.mutable_buckets()->mutable_lengths()
                                                   : sampler.mutable_weighted()->mutable_weights();
              values->Add(weights->data(), weights->data() + weights->size());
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
      .def("json", [](proto::Job job, uint64_t seed, const proto::Job& with_values) {
        CopyValues(with_values.source(), *job.mutable_source());
        job.set_seed(seed);
        const bool had_secrets = RemoveSecrets(*job.mutable_source());
        constexpr int kMostLines = 100'000;  // Indentation would double the size of a long list.
        std::string json = ToJson(job, job.subset_size() + job.sampler().weighted().weights_size() +
                                               job.sampler().buckets().lengths_size() <
                                           kMostLines);
        const Limit limit = Limits::Read().job_bytes;
        std::vector<std::string> warnings;
        if (json.size() > limit.value()) {
          warnings.push_back(
              limit.Refusal("`seedfeed` will not read this job: its size", json.size()));
        }
        if (had_secrets) warnings.emplace_back(kSecretsLeftOut);
        return std::pair(std::move(json), std::move(warnings));
      });
}

void BindPlan(nb::module_& module) {
  nb::class_<Step>(module, "Step")
      .def("__init__",
           [](Step* self, const CursorTuple& at, uint32_t valid_rows,
              const std::vector<std::pair<uint64_t, uint64_t>>& samples, const nb::bytes& objects) {
             new (self) Step{.at = AsCursor(at),
                             .valid_rows = valid_rows,
                             .objects = {objects.c_str(), objects.size()}};
             for (const auto& [index, visit] : samples) self->samples.push_back({index, visit});
           })
      .def_ro("valid_rows", &Step::valid_rows)
      .def_prop_ro("cursor", [](const Step& self) { return AsTuple(self.at); })
      .def_prop_ro("after", [](const Step& self) { return self.after; })
      .def_prop_ro("samples", [](const Step& self) { return AsList(self.samples); })
      .def_prop_rw(
          "objects",
          [](const Step& self) { return nb::bytes(self.objects.data(), self.objects.size()); },
          [](Step& self, const nb::bytes& pickle) {
            self.objects.assign(pickle.c_str(), pickle.size());
          });
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const proto::Job&, uint64_t>())
      .def_static("of_source",
                  [](const proto::Job& job, const KeptScan& scan) {
                    return MakePlan(job, {scan.catalog(), nullptr});
                  })
      .def("doubt_about_mix", &Plan::DoubtAboutMix)
      .def("deal_in_blocks", &Plan::DealInBlocks)
      .def("report_mix",
           [](const Plan& plan, const CursorTuple& at) {
             proto::JobStatus status;
             plan.ReportMix(AsCursor(at), status);
             return ToJson(status);
           })
      .def("skip",
           [](const Plan& plan, uint64_t position, uint64_t steps) {
             position = plan.Skip(position, steps);
             return std::pair(position, steps);
           })
      .def_prop_ro("endless", &Plan::endless)
      .def_prop_ro("length", &Plan::length)
      .def_prop_ro("steps", &Plan::steps)
      .def_prop_ro("count_indices", &Plan::count_indices)
      .def("indices", &Plan::Indices)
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
             std::optional<uint32_t> batch_size, uint32_t rank, uint32_t world_size, bool deal,
             bool in_blocks) {
            new (self) CustomPlan(AsCursor(start), indices_before,
                                  {batch_size, rank, world_size, deal, in_blocks});
          },
          "start"_a, "indices_before"_a, "batch_size"_a.none(), "rank"_a, "world_size"_a, "deal"_a,
          "in_blocks"_a)
      .def("next", [](CustomPlan& self, const std::vector<uint64_t>& indices,
                      const std::vector<uint64_t>& batch_sizes) {
        if (indices.empty()) throw nb::value_error("a step needs an index");
        std::vector<uint64_t> rows;
        Step step = self.Next(indices, batch_sizes, rows);
        return std::pair(std::move(step), std::move(rows));
      });
  module.attr("NOT_A_NUMBER") = kNotANumber;
}

void BindSubstitutes(nb::module_& module) {
  nb::class_<SubstitutePool>(module, "SubstitutePool")
      .def(nb::init<>())
      .def_static("of",
                  [](const Vector<uint64_t>& indices) {
                    return SubstitutePool::Of({indices.data(), indices.size()});
                  })
      .def_static(
          "for_job",
          [](const proto::Job& job, uint64_t samples, const KeptScan* scan) {
            return SubstitutePool::For(job, samples, MixSizesOf(job, scan));
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def_prop_ro("empty", &SubstitutePool::empty)
      .def("load", [](const SubstitutePool& self, uint64_t seed, uint64_t epoch, uint64_t index,
                      uint64_t visit, uint64_t samples, nb::handle try_load) {
        return self.Load({seed, epoch, index, visit}, samples, [&](uint64_t candidate) {
          return nb::cast<bool>(CallPython(try_load, candidate));
        });
      });
}

// In Python, an Origin is the tuple (group, awaited, again, nested).
using OriginTuple = std::tuple<uint64_t, bool, bool, bool>;

Progress::Origin AsOrigin(const OriginTuple& origin) {
  return {std::get<0>(origin), std::get<1>(origin), std::get<2>(origin), std::get<3>(origin)};
}

void BindProgress(nb::module_& module) {
  module.def("main_epoch", MainEpoch);
  nb::class_<proto::State>(module, "Identity")
      .def(
          "__init__",
          [](proto::State* self, const proto::Job& job, uint64_t samples, std::string_view dataset,
             const std::optional<std::pair<std::string, uint32_t>>& custom, const KeptScan* scan) {
            new (self) proto::State(
                Identify(job, samples, dataset, scan != nullptr ? &scan->catalog() : nullptr));
            if (!custom) return;
            self->mutable_custom()->set_name(custom->first);
            self->mutable_custom()->set_world_size(custom->second);
          },
          "job"_a, "samples"_a, "dataset"_a, "custom"_a.none(), "scan"_a.none());
  nb::class_<Bookmark>(module, "Bookmark")
      .def_prop_ro("cursor", [](const Bookmark& self) { return AsTuple(self.at); })
      .def("json", &Bookmark::Json);
  nb::class_<Progress>(module, "Progress")
      .def(nb::init<proto::State, std::optional<uint64_t>, uint64_t, bool, bool>(), "identity"_a,
           "length"_a.none(), "seed"_a, "fixed_seed"_a, "several_ranks"_a)
      .def("copy", [](const Progress& self) { return self; })
      .def("refit", &Progress::Refit, "identity"_a, "length"_a.none(), "several_ranks"_a)
      .def_prop_rw("seed", &Progress::seed, &Progress::SetSeed)
      .def("set_length", &Progress::SetLength, "length"_a.none())
      .def("set_epoch", &Progress::SetEpoch)
      .def_prop_ro("saved", &Progress::Saved)
      .def_prop_ro("followed", &Progress::followed)
      .def_prop_ro("only_peeked", &Progress::only_peeked)
      .def("upcoming",
           [](const Progress& self, const OriginTuple& origin) {
             return AsTuple(self.Upcoming(AsOrigin(origin)));
           })
      .def("begin",
           [](Progress& self, const OriginTuple& origin) {
             std::string warning;
             const Progress::PassId id = self.Begin(AsOrigin(origin), warning);
             return std::pair(id, warning);
           })
      .def("cursor_of",
           [](const Progress& self, Progress::PassId id) {
             const std::optional<Cursor> at = self.CursorOf(id);
             return at ? std::optional(AsTuple(*at)) : std::nullopt;
           })
      .def("advance",
           [](Progress& self, Progress::PassId id, uint64_t position) {
             self.Advance(id, position);
             return self.Saved();
           })
      .def("end", &Progress::End)
      .def("finish", &Progress::Finish)
      .def("restore", &Progress::Restore);
}

}  // namespace

void BindStream(nb::module_& module) {
  BindJob(module);
  BindPlan(module);
  BindSubstitutes(module);
  BindProgress(module);
}

}  // namespace seedfeed
