#include "server/sources/source.h"

#include "common/base/fail.h"
#include "common/base/job.h"
#include "common/base/text.h"
#include "common/stream/mix_catalog.h"
#include "server/sources/kinds.h"

namespace seedfeed {
namespace {

struct SourceKind {
  proto::Catalog (*scan)(const proto::Source&, Scanner&);
  Opener* open;
};

SourceKind KindOf(const proto::Source& spec) {
  // clang-format off
  switch (spec.kind_case()) {
    case proto::Source::kImageFolder: return {ScanImageFolder, OpenImageFolder};
    case proto::Source::kImageList: return {ScanImageList, OpenImageList};
    case proto::Source::kTarShards: return {ScanTarShards, OpenTarShards};
    case proto::Source::kArrays: return {ScanArrays, OpenArrays};
    case proto::Source::kTokens: return {ScanTokens, OpenTokens};
    case proto::Source::kImages: return {ScanImages, OpenImages};
    case proto::Source::kCoco: return {ScanCoco, OpenCoco};
    case proto::Source::kMix:
    case proto::Source::kConcat: return {ScanJoin, OpenJoin};
    case proto::Source::KIND_NOT_SET: break;
  }
  // clang-format on
  Fail("the job names no source that this daemon knows");
}

template <typename Paths>
std::string FirstOf(const Paths& paths) {
  return paths.empty() ? "" : paths[0] + (paths.size() > 1 ? " ..." : "");
}

}  // namespace

void LoadSample(SourceReader& reader, OpenFiles& files, uint64_t item, const Key& key,
                std::span<std::byte* const> out, Workspace& workspace) {
  constexpr int kStaleTries = 3;
  for (int tries = 1;; ++tries) {
    try {
      workspace.arena.Reset();
      if (workspace.trace.notes != nullptr) workspace.trace.notes->clear();
      return reader.Load(item, key, out, workspace);
    } catch (const StaleFile&) {
      files.CheckUsed();
      files.CloseAll();
      if (tries == kStaleTries) throw;
    }
  }
}

proto::Catalog ScanSource(const proto::Source& spec, Scanner& scanner) {
  proto::Catalog catalog = KindOf(spec).scan(spec, scanner);
  catalog.set_class_count(catalog.classes_size());
  catalog.set_index_version(kIndexVersion);
  for (const std::string& warning : std::exchange(scanner.warnings, {})) {
    catalog.add_warnings(OneLine(warning));
  }
  return spec.has_slice() ? SliceCatalog(spec.slice(), std::move(catalog)) : catalog;
}

ScanResult Scan(const proto::Source& spec, const std::function<void(uint64_t)>& progress,
                std::span<const ColumnBytes> given) {
  uint64_t found = 0;
  Scanner scanner{.index = {}, .found = [&] { progress(++found); }, .given = given};
  proto::Catalog catalog = ScanSource(spec, scanner);
  catalog.set_file_versions(scanner.versions);
  return {std::move(catalog), scanner.index.Finish()};
}

std::unique_ptr<Source> OpenSource(const proto::Source& spec, const proto::Catalog& catalog,
                                   IndexReader& index, Stacking stacking) {
  if (catalog.index_version() != kIndexVersion) {
    Fail("the source was scanned by a daemon of another release; start the trainer again");
  }
  if (!spec.has_slice()) return KindOf(spec).open(spec, catalog, index, stacking);
  proto::Catalog whole = catalog;
  whole.set_samples(catalog.samples_before_slice());
  CheckSlice(spec.slice(), whole.samples());
  if (catalog.samples() != spec.slice().count()) FailDamagedIndex();
  return OpenSlice(spec.slice(), KindOf(spec).open(spec, whole, index, stacking));
}

std::string DescribeSource(const proto::Source& spec) {
  if (spec.has_image_folder()) return "image_folder " + spec.image_folder().root();
  if (spec.has_image_list()) return "image_list " + spec.image_list().csv();
  if (spec.has_tar_shards()) return "tar_shards " + FirstOf(spec.tar_shards().paths());
  if (spec.has_tokens()) return "tokens " + FirstOf(spec.tokens().paths());
  if (spec.has_images()) {
    return "images " +
           (spec.images().has_folder() ? spec.images().folder() : "under " + spec.images().root());
  }
  if (spec.has_coco()) return "coco " + spec.coco().annotations();
  if (!spec.arrays().fields().empty()) {
    const proto::Arrays::Array& first = spec.arrays().fields(0);
    return "arrays " + (first.has_values() ? "in memory" : first.path());
  }
  return fmt::format("{} of {} sources", spec.has_mix() ? "mix" : "concat", PartsOf(spec).size());
}

}  // namespace seedfeed
