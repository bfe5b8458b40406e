// A list of files as one flat segment, which every worker maps, so it exists once in memory:
//
//   | uint64 count | Entry[count] | the paths, end to end |
//
// A client brings its index back to a restarted daemon, so a change here raises kLayoutVersion.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/hash.h"
#include "common/ipc/segment.h"

namespace seedfeed {

struct IndexedFile {
  std::string_view path;
  int64_t label;
};

class FileIndex {
 public:
  class Builder;

  explicit FileIndex(const Fd& segment);

  uint64_t size() const { return entries_.size(); }
  // Throws if the index is damaged or has no such item.
  IndexedFile operator[](uint64_t item) const;

 private:
  struct Entry {
    uint64_t path_end;
    int64_t label;
  };

  Mapping mapping_;
  std::span<const Entry> entries_;
  std::string_view paths_;
};

class FileIndex::Builder {
 public:
  void Add(const IndexedFile& file, uint64_t bytes);

  uint64_t size() const { return entries_.size(); }
  // Of the paths, sizes and labels.
  std::string fingerprint() const { return hash_.hex(); }
  SharedFd Finish() const;

 private:
  std::vector<Entry> entries_;
  std::string paths_;
  Hash hash_;
};

}  // namespace seedfeed
