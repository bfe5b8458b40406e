#include "server/sources/scanner.h"

#include <algorithm>
#include <set>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "server/storage/patterns.h"
#include "server/storage/remote/mount_readers.h"

namespace seedfeed {
namespace {

// Each witness costs a look at the file system whenever a saved index is opened.
constexpr int kMostWitnesses = 2048;

uint64_t WitnessVersion(const std::string& name) {
  struct stat status {};
  if (!IsUrl(name)) {
    stat(name.c_str(), &status);
  } else if (FileExists(name)) {
    status = InputFile(name).status();
  }
  return Hash()
      .Number(status.st_size)
      .Number(status.st_mtim.tv_sec)
      .Number(status.st_mtim.tv_nsec)
      .value();
}

}  // namespace

void Scanner::Saw(const struct stat& file) {
  versions +=
      Hash().Number(file.st_ino).Number(file.st_ctim.tv_sec).Number(file.st_ctim.tv_nsec).value();
  stored_bytes += file.st_size;
  if (file.st_dev == kObjectDevice) {
    storage.set_remote(true);
    untagged = untagged || file.st_nlink == kNoTag;
  } else if (std::ranges::count(devices, file.st_dev) == 0) {
    devices.push_back(file.st_dev);
    if (IsNetworkMount(file.st_dev)) storage.set_mounted(true);
  }
}

void Scanner::Keeps(std::string_view name) {
  if (IsUrl(name) && PublicName(name) != name) storage.set_secret_names(true);
}

proto::Storage::Witness* Scanner::Watch(const std::string& name) {
  if (storage.witnesses_size() >= kMostWitnesses || PublicName(name) != name) return nullptr;
  proto::Storage::Witness& witness = *storage.add_witnesses();
  witness.set_name(name);
  witness.set_version(WitnessVersion(name));
  return &witness;
}

std::vector<std::string> Scanner::Find(
    const google::protobuf::RepeatedPtrField<std::string>& patterns, const std::string& root) {
  std::set<std::string> folders;
  std::vector<std::string> names = FindFiles(patterns, root, warnings, [&](const std::string& it) {
    if (!folders.insert(it).second) return;
    if (proto::Storage::Witness* witness = Watch(FolderOf(it))) witness->set_searched(true);
  });
  Hash digest = Hash().Number(names.size());
  for (const std::string& name : names) {
    Keeps(name);
    digest.Text(OneSpelling(name));
  }
  storage.add_matches(digest.value());
  return names;
}

bool HasChanged(const proto::Storage::Witness& witness) {
  return WitnessVersion(witness.name()) != witness.version();
}

}  // namespace seedfeed
