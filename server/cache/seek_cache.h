// The seek tables (server/codecs/jpeg/seek_table.h) of the JPEGs that a daemon has decoded. It is
// one sparse segment that all of the daemon's native workers share:
//
//   | Header | Entry entries[] | records, each a table followed by its checksum |
//
// Like the image cache, it fills once and never evicts. A writer reserves space, writes the record,
// and then writes its entry. Nothing is locked, so an entry may be lost to a race or be torn. A
// reader trusts only what matches the checksum, which also covers the image's id.
//
// Only the header is mapped. Reading the rest through the descriptor gives the private copy that a
// check needs, and spares each worker the page tables for gigabytes of records.
#pragma once

#include <atomic>
#include <optional>

#include "common/ipc/segment.h"
#include "server/cache/image_id.h"

namespace seedfeed {

class SeekCache {
 public:
  // The segment takes memory only as it fills. A budget too small for any record is allowed.
  static SharedFd Create(uint64_t budget);
  explicit SeekCache(SharedFd segment);

  // Returns a copy, in the arena, of the bytes that were last inserted for the image.
  std::optional<std::span<uint8_t>> Find(const ImageId& id, Arena& arena) const;
  // Does nothing if there is no room.
  void Insert(const ImageId& id, std::span<const uint8_t> table);

  uint64_t budget() const { return budget_; }
  // Returns the size of the records so far.
  uint64_t used() const { return header().used; }

 private:
  struct Header {
    alignas(64) std::atomic<uint64_t> used;
  };
  struct Entry {
    uint64_t offset;  // It is 0 if the entry is free.
    uint32_t tag;
    uint32_t bytes;
  };
  // An entry, and where it is in the segment.
  struct Located {
    Entry entry;
    uint64_t place;
  };

  // Returns the image's entry, or else a free one for it, if there is either.
  std::optional<Located> Locate(const ImageId& id) const;
  Header& header() const { return *reinterpret_cast<Header*>(mapping_.data()); }

  SharedFd segment_;
  Mapping mapping_;
  uint64_t budget_;
  uint64_t buckets_;
  uint64_t records_start_;
};

}  // namespace seedfeed
