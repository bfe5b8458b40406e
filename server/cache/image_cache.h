// The cache of decoded images. It is one segment that all of a daemon's native workers share:
//
//   | Header | uint64 table[buckets] | records, each a Record and its pixels |
//
// The cache never evicts. Under a shuffle every image is equally likely to come next, so replacing
// one would gain nothing.
//
// A writer reserves space, writes the record, and then publishes it by putting its offset in the
// table. If a worker is killed before publishing, only the reserved space is lost.
#pragma once

#include <atomic>
#include <optional>

#include "common/ipc/segment.h"
#include "server/cache/image_id.h"
#include "server/image/image.h"

namespace seedfeed {

class ImageCache {
 public:
  static SharedFd Create(uint64_t budget);
  explicit ImageCache(SharedFd segment);

  // Returns a view of the cached pixels, which the caller must not change.
  std::optional<Image> Find(const ImageId& id) const;
  bool HasRoom(Size size) const;
  // Adds an image or a mask. Does nothing if there is no room.
  void Insert(const ImageId& id, const Image& image, Arena& arena);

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
    int channels;
  };

  static uint64_t RoomFor(Size size, int channels);
  Header& header() const { return *reinterpret_cast<Header*>(mapping_.data()); }

  SharedFd segment_;
  Mapping mapping_;
  std::span<std::atomic<uint64_t>> table_;
};

}  // namespace seedfeed
