#pragma once

#include <sys/stat.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "common/ipc/scan_result.h"
#include "server/sources/index.h"
#include "server/storage/input_file.h"

namespace seedfeed {

// The values of a column: all of its rows' bytes and, if rows may differ in size, where each ends.
struct ColumnBytes {
  std::string_view data;
  std::span<const uint64_t> ends;
};

// The state of a scan in progress. Each kind of source adds its tables and files to it.
struct Scanner {
  // Call this for each file of the dataset. It feeds the catalog's file_versions and storage.
  void Saw(const struct stat& file);
  // Call this for each name that goes into the index.
  void Keeps(std::string_view name);
  // Call this for a manifest or a folder, before reading it. It returns the new witness, or null if
  // it keeps none.
  proto::Storage::Witness* Watch(const std::string& name);

  // Does what FindFiles does, and records the matches and the folders in which a glob looks.
  std::vector<std::string> Find(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                                const std::string& root);

  IndexWriter index = {};
  // A slow scan calls this with the samples that it has just found, to report progress.
  std::function<void(uint64_t)> found = [](uint64_t) {};
  // It calls this with the bytes of the objects that it is about to read from end to end.
  std::function<void(uint64_t)> will_read = [](uint64_t) {};
  bool for_saving = false;  // The index must not refer to the cache folder.
  uint64_t versions = 0;
  // These describe input that is accepted, but is probably not read as the user means it.
  std::vector<std::string> warnings = {};
  // If the caller has the values that the source holds itself, they are here and not in its spec.
  // The scan takes them from the front.
  std::span<const ColumnBytes> given = {};
  // These describe the files of the source that is being scanned, which may be one of a Mix's.
  proto::Storage storage = {};
  uint64_t stored_bytes = 0;
  bool untagged = false;
  std::vector<dev_t> devices = {};
};

// Returns whether a witness has another size or time of change than the scan found.
bool HasChanged(const proto::Storage::Witness& witness);

}  // namespace seedfeed
