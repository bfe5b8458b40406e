// Decoded images in one segment that all of a daemon's workers share:
//
//   | Header | uint64 table[slots] | records, each a Record and its pixels |
//
// It only fills: under a shuffle no image is likelier to come next than another, so replacing one
// could gain nothing. A writer takes its room, writes the record, and then publishes it by putting
// its offset in the table. A worker killed before that loses the room, and nothing else.
#pragma once

#include <atomic>
#include <optional>

#include "common/ipc/segment.h"
#include "server/image/image.h"
#include "server/storage/input_file.h"

namespace seedfeed {

class ImageCache {
 public:
  // Names one version of one stored image.
  struct Name {
    Name(const InputFile& file, uint64_t offset, bool exif);

    uint64_t low;
    uint64_t high;
    // The file is old enough that another change to it would show in its times.
    bool settled;
  };

  static SharedFd Create(uint64_t budget);
  explicit ImageCache(SharedFd segment);

  // The pixels must not be changed.
  std::optional<Image> Find(const Name& name) const;
  bool HasRoom(Size size) const;
  // Of three channels. Does nothing if there is no room.
  void Insert(const Name& name, const Image& image, Arena& arena);

  uint64_t budget() const { return mapping_.size(); }
  uint64_t used() const { return header().used; }
  uint64_t images() const { return header().images; }

 private:
  struct Header {
    alignas(64) std::atomic<uint64_t> used;
    std::atomic<uint64_t> images;
  };
  struct Record {
    uint64_t low;
    uint64_t high;
    Size size;
  };

  static uint64_t RoomFor(Size size);
  Header& header() const { return *reinterpret_cast<Header*>(mapping_.data()); }

  SharedFd segment_;
  Mapping mapping_;
  std::span<std::atomic<uint64_t>> table_;
};

}  // namespace seedfeed
