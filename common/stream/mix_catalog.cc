#include "common/stream/mix_catalog.h"

#include <algorithm>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/stream/mix_order.h"

namespace seedfeed {
namespace {

// A state must stay small, so past this many sources its summary does not list them.
constexpr int kMostListedSources = 1024;

proto::DataSummary SummarizeMix(const proto::Mix& mix, const proto::Catalog& catalog) {
  proto::DataSummary summary;
  summary.set_kind("Mix");
  summary.set_sources(catalog.parts_size());
  if (mix.has_length()) summary.set_length(mix.length());
  const bool listed = catalog.parts_size() <= kMostListedSources;
  if (listed) *summary.mutable_weights() = mix.weights();
  Hash names;
  Hash sizes;
  Hash labels;
  Hash contents;
  bool sampled = true;
  for (const proto::Catalog& part : catalog.parts()) {
    const proto::DataSummary& own = part.summary();
    summary.set_files(summary.files() + own.files());
    names.Text(own.names());
    sizes.Text(own.sizes());
    labels.Text(own.labels());
    contents.Text(own.contents());
    sampled = sampled && own.has_contents();
    if (listed)
      *summary.mutable_parts() += Hash().Text(part.fingerprint()).Text(own.contents()).short_hex();
  }
  summary.set_names(names.short_hex());
  summary.set_sizes(sizes.short_hex());
  summary.set_labels(labels.short_hex());
  if (sampled) summary.set_contents(contents.hex());
  return summary;
}

}  // namespace

void CheckMix(const proto::Source& spec) {
  const auto& parts = spec.mix().sources();
  if (parts.empty()) Fail("a Mix needs at least one source");
  if (!spec.transform().empty()) Fail("a Mix takes no transform; give one to each of its sources");
  if (std::ranges::any_of(parts, &proto::Source::has_mix)) {
    Fail("a Mix cannot hold a Mix; list all the sources in one, and multiply the weights");
  }
}

void AddToMix(proto::Catalog part, proto::Catalog& catalog) {
  // One list of classes may be a prefix of another, as happens when one source lacks the highest
  // integer labels.
  const auto [ours, theirs] = std::ranges::mismatch(catalog.classes(), part.classes());
  if (ours != catalog.classes().end() && theirs != part.classes().end()) {
    Fail("label {} is '{}' in source {} of the Mix, but '{}' before it; give all the same classes",
         ours - catalog.classes().begin(), *theirs, catalog.parts_size() + 1, *ours);
  }
  if (part.classes_size() > catalog.classes_size()) *catalog.mutable_classes() = part.classes();
  catalog.set_samples(catalog.samples() + part.samples());
  catalog.set_file_versions(catalog.file_versions() + part.file_versions());
  catalog.set_index_version(part.index_version());
  catalog.mutable_warnings()->MergeFrom(part.warnings());
  part.clear_classes();
  part.clear_warnings();
  *catalog.add_parts() = std::move(part);
}

void FinishMix(const proto::Mix& mix, proto::Catalog& catalog) {
  std::vector<uint64_t> sizes;
  Hash hash;
  for (const proto::Catalog& part : catalog.parts()) {
    sizes.push_back(part.samples());
    hash.Text(part.fingerprint());
  }
  hash.Number(MakeMixOrder(mix, sizes, false)->length());
  hash.Bytes(mix.weights().data(), mix.weights().size() * sizeof(double));
  catalog.set_fingerprint(hash.hex());
  catalog.set_class_count(catalog.classes_size());
  *catalog.mutable_summary() = SummarizeMix(mix, catalog);
}

}  // namespace seedfeed
