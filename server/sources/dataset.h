#pragma once

#include <memory>
#include <span>

#include "common/ipc/fields.h"
#include "common/ipc/segment.h"
#include "server/sources/source.h"

namespace seedfeed {

// A native job's samples by index: its source, seen through its subset and its on_error.
class Dataset {
 public:
  // `segments` are those of the Open. Reads no file.
  Dataset(const proto::Open& open, std::span<const SharedFd> segments);

  const Source& source() const { return *source_; }

  // Writes the sample that `key` names, or a substitute, and returns the index written.
  // An error names the sample.
  uint64_t Load(const Key& key, std::span<std::byte* const> fields, Workspace& workspace);

  // Starts reading a sample that is soon to be loaded.
  void WillNeed(uint64_t index, const Workspace& workspace);

  // "sample 7 (photos/cat/7.jpg)".
  std::string Name(uint64_t index) const;

 private:
  uint64_t Item(uint64_t index) const;

  uint64_t samples_;
  bool replace_;
  std::unique_ptr<Source> source_;
  Mapping subset_;
};

}  // namespace seedfeed
