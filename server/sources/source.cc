#include "server/sources/source.h"

#include "common/base/fail.h"
#include "common/base/text.h"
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
    case proto::Source::kMix: return {ScanMix, OpenMix};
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

proto::Catalog ScanSource(const proto::Source& spec, Scanner& scanner) {
  proto::Catalog catalog = KindOf(spec).scan(spec, scanner);
  catalog.set_class_count(catalog.classes_size());
  catalog.set_index_version(kIndexVersion);
  for (const std::string& warning : std::exchange(scanner.warnings, {})) {
    catalog.add_warnings(OneLine(warning));
  }
  return catalog;
}

ScanResult Scan(const proto::Source& spec, const std::function<void(uint64_t)>& progress) {
  uint64_t found = 0;
  Scanner scanner{.index = {}, .found = [&] { progress(++found); }};
  proto::Catalog catalog = ScanSource(spec, scanner);
  catalog.set_file_versions(scanner.versions);
  return {std::move(catalog), scanner.index.Finish()};
}

std::unique_ptr<Source> OpenSource(const proto::Source& spec, const proto::Catalog& catalog,
                                   IndexReader& index) {
  if (catalog.index_version() != kIndexVersion) {
    Fail("the source was scanned by a daemon of another release; start the trainer again");
  }
  return KindOf(spec).open(spec, catalog, index);
}

std::string DescribeSource(const proto::Source& spec) {
  if (spec.has_image_folder()) return "image_folder " + spec.image_folder().root();
  if (spec.has_image_list()) return "image_list " + spec.image_list().csv();
  if (spec.has_tar_shards()) return "tar_shards " + FirstOf(spec.tar_shards().paths());
  if (spec.has_tokens()) return "tokens " + FirstOf(spec.tokens().paths());
  if (!spec.arrays().fields().empty()) return "arrays " + spec.arrays().fields(0).path();
  return fmt::format("mix of {} sources", spec.mix().sources_size());
}

}  // namespace seedfeed
