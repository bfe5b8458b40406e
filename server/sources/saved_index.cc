#include "server/sources/saved_index.h"

#include <xxhash.h>

#include "common/base/atomic_write.h"
#include "common/base/bytes.h"
#include "common/base/fail.h"
#include "common/base/job.h"
#include "proto/saved_index.pb.h"
#include "server/sources/folder_walker.h"
#include "server/sources/source.h"
#include "server/sources/source_identity.h"
#include "server/storage/sequential_reader.h"

namespace seedfeed {
namespace {

constexpr std::array<char, 16> kSavedMagic{"Seedfeed index\n"};
constexpr uint32_t kSavedVersion = 1;

struct SavedStart {
  std::array<char, 16> magic;
  uint32_t version;
  uint32_t header_bytes;
  uint64_t table_bytes;
  uint64_t header_checksum;
};
static_assert(sizeof(SavedStart) == 40);
static_assert(kIndexVersion == 3, "LoadTables must still open the tables of version 3");

[[noreturn]] void FailSavedDamaged() {
  Fail("it is damaged; copy it again, or make it anew with `seedfeed index`");
}

// Hands out a file's bytes in runs of any length.
class SavedReader {
 public:
  explicit SavedReader(const InputFile& file) : reader_(file) {}

  void Take(uint64_t bytes, const std::function<void(std::string_view)>& use) {
    while (bytes > 0) {
      if (piece_.empty()) piece_ = reader_.Next();
      if (piece_.empty()) FailSavedDamaged();
      const std::string_view run = piece_.substr(0, bytes);
      use(run);
      piece_.remove_prefix(run.size());
      bytes -= run.size();
    }
  }

  std::string Take(uint64_t bytes) {
    std::string taken;
    Take(bytes, [&](std::string_view run) { taken += run; });
    return taken;
  }

 private:
  SequentialReader reader_;
  std::string_view piece_;
};

SavedStart LoadStart(SavedReader& reader, uint64_t file_bytes) {
  const std::string head = reader.Take(std::min<uint64_t>(file_bytes, sizeof(SavedStart)));
  if (!IsSavedIndex(head)) Fail("it is not an index that `seedfeed index` has saved");
  if (head.size() < sizeof(SavedStart)) FailSavedDamaged();
  const auto start = ElementAt<SavedStart>(head.data(), 0);
  if (start.version != kSavedVersion) {
    Fail(
        "it has format {}, which Seedfeed {} does not know; upgrade, or make it anew with "
        "`seedfeed index`",
        start.version, SEEDFEED_VERSION);
  }
  const uint64_t stated = sizeof start + start.header_bytes + start.table_bytes + sizeof(uint64_t);
  if (start.table_bytes > file_bytes || stated != file_bytes) {
    Fail("it has {} bytes and should have {}; copy it again", file_bytes, stated);
  }
  return start;
}

void LoadTables(SavedReader& reader, uint64_t bytes, IndexWriter& index) {
  const std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> hash(XXH3_createState(),
                                                                             XXH3_freeState);
  XXH3_64bits_reset(hash.get());
  reader.Take(bytes, [&](std::string_view run) {
    XXH3_64bits_update(hash.get(), run.data(), run.size());
    index.AddRaw(std::as_bytes(std::span(run)));
  });
  if (reader.Take(sizeof(uint64_t)) != BytesOfOne(XXH3_64bits_digest(hash.get())))
    FailSavedDamaged();
}

void CheckWritable(const std::string& path) {
  if (IsUrl(path))
    Fail("Seedfeed writes nothing to a store; save the index here, and then upload it");
  const std::string head =
      FileExists(path) ? Within(path, [&] { return InputFile(path).Head(kSavedMagic.size()); })
                       : "";
  if (!head.empty() && !IsSavedIndex(head)) {
    Fail("{} is not a saved index, and is left as it is; choose another name", path);
  }
  const std::string folder = Absolute(path).lexically_normal().parent_path();
  if (access(folder.c_str(), W_OK) != 0) FailErrno("cannot write {}", path);
}

// Returns a witness whose change would make another scan find other samples, or null. A folder
// changes with any new file, such as the index itself, so a changed one is listed again.
const proto::Storage::Witness* FindStaleWitness(const proto::SavedIndex& header,
                                                const proto::Source& spec) {
  bool same_matches = false;
  for (const proto::Storage::Witness& witness : header.catalog().storage().witnesses()) {
    if (!HasChanged(witness)) continue;
    try {
      if (witness.has_listing() && DigestOfListing(witness.name()) == witness.listing()) continue;
      if (!witness.searched()) return &witness;
      same_matches = same_matches || DigestOfMatches(spec) == header.expanded();
      if (!same_matches) return &witness;
    } catch (const Error&) {
      return &witness;  // The folder is gone, or the pattern matches nothing.
    }
  }
  return nullptr;
}

}  // namespace

bool IsSavedIndex(std::string_view head) { return head.starts_with(BytesOfAll(kSavedMagic)); }

proto::Catalog SaveIndex(proto::Source spec, std::optional<ScanResult> scanned,
                         const std::string& path, ScanOptions options) {
  CheckWritable(path);
  spec.clear_slice();
  spec.clear_subset();
  VisitSources(spec, [&](proto::Source& it) {
    if (it.has_index()) scanned.reset();  // The samples of an earlier index may be out of date.
    it.clear_index();
  });
  options.for_saving = true;
  if (!scanned || scanned->catalog.storage().cached_blobs()) scanned = Scan(spec, options);
  if (scanned->catalog.storage().secret_names()) {
    Fail(
        "the source's URLs have a query or a password, which a saved index must not hold; use "
        "s3:// URLs, or for images put the query on root");
  }
  proto::SavedIndex header;
  Scanner no_values;
  *header.mutable_source() = IdentityOf(spec, no_values);
  header.set_expanded(DigestOfMatches(scanned->catalog.storage()));
  *header.mutable_catalog() = scanned->catalog;
  const std::string bytes = header.SerializeAsString();
  const Mapping index(*scanned->index, Mapping::kRead);
  const std::string_view tables(reinterpret_cast<const char*>(index.data()), index.size());
  const SavedStart start{kSavedMagic, kSavedVersion, static_cast<uint32_t>(bytes.size()),
                         tables.size(), XXH3_64bits(bytes.data(), bytes.size())};
  WriteAtomically(path, {BytesOfOne(start), bytes, tables,
                         BytesOfOne(XXH3_64bits(tables.data(), tables.size()))});
  return std::move(scanned->catalog);
}

proto::Catalog LoadSavedIndex(const proto::Source& spec, Scanner& scanner) {
  proto::SavedIndex header;
  Within("the saved index " + spec.index(), [&] {
    const InputFile file(spec.index());
    if (file.object() != nullptr) scanner.will_read(file.size());
    SavedReader reader(file);
    const SavedStart start = LoadStart(reader, file.size());
    const std::string bytes = reader.Take(start.header_bytes);
    if (XXH3_64bits(bytes.data(), bytes.size()) != start.header_checksum ||
        !header.ParseFromString(bytes)) {
      FailSavedDamaged();
    }
    if (header.catalog().index_version() != kIndexVersion)
      Fail("a later release has saved it; upgrade Seedfeed");
    CheckSameSource(header.source(), header.expanded(), spec, scanner);
    LoadTables(reader, start.table_bytes, scanner.index);
  });
  scanner.versions += header.catalog().file_versions();
  if (const proto::Storage::Witness* stale = FindStaleWitness(header, spec)) {
    scanner.warnings.push_back(fmt::format(
        "{} has changed since the index {} was made, and the samples are those of that time; to "
        "read what is there now, save the index again",
        stale->name(), spec.index()));
  }
  // The samples now depend on the index alone, so this result may be shared whatever has changed.
  header.mutable_catalog()->mutable_storage()->clear_witnesses();
  return std::move(*header.mutable_catalog());
}

}  // namespace seedfeed
