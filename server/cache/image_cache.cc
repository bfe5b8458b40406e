#include "server/cache/image_cache.h"

#include <sys/uio.h>

#include <array>

#include "common/base/limits.h"

namespace seedfeed {
namespace {

// The table has one bucket for every kBytesPerBucket of the budget, and a record takes at least
// twice that. So the table is never more than half full.
constexpr uint64_t kBytesPerBucket = 512;

}  // namespace

SharedFd ImageCache::Create(uint64_t budget) {
  CheckCacheSize(budget);
  SharedFd segment = MakeSegment("seedfeed-cache", budget);
  const uint64_t start = sizeof(Header) + budget / kBytesPerBucket * sizeof(uint64_t);
  Reserve(*segment, 0, start);
  ImageCache(segment).header().used = start;
  return segment;
}

ImageCache::ImageCache(SharedFd segment)
    : segment_(std::move(segment)),
      mapping_(*segment_, Mapping::kReadWrite),
      table_(reinterpret_cast<std::atomic<uint64_t>*>(mapping_.data() + sizeof(Header)),
             budget() / kBytesPerBucket) {}

uint64_t ImageCache::RoomFor(Size size, int channels) {
  const uint64_t bytes =
      sizeof(Record) + uint64_t{1} * channels * size.height * size.width + Arena::kSlack;
  return std::max((bytes + 7) / 8 * 8, 2 * kBytesPerBucket);
}

bool ImageCache::HasRoom(Size size) const { return used() + RoomFor(size, 3) <= budget(); }

std::optional<Image> ImageCache::Find(const ImageId& id) const {
  for (uint64_t bucket = id.low % table_.size();; bucket = (bucket + 1) % table_.size()) {
    const uint64_t offset = table_[bucket].load(std::memory_order_acquire);
    if (offset == 0) return std::nullopt;
    auto* record = reinterpret_cast<Record*>(mapping_.data() + offset);
    if (record->low != id.low || record->high != id.high) continue;
    const Size size = record->size;
    return Image{reinterpret_cast<uint8_t*>(record + 1), size.height, size.width, record->channels,
                 ptrdiff_t{record->channels} * size.width};
  }
}

void ImageCache::Insert(const ImageId& id, const Image& image, Arena& arena) {
  if (Find(id)) return;  // Another worker has added it meanwhile.
  const uint64_t room = RoomFor(image.size(), image.channels);
  uint64_t offset = used();
  do {
    if (offset + room > budget()) return;
  } while (!header().used.compare_exchange_weak(offset, offset + room));

  // The record is written through the descriptor and not the mapping, so that a shortage of memory
  // gives an error and not a SIGBUS.
  const bool dense = image.stride == static_cast<ptrdiff_t>(image.row_bytes());
  Record record{id.low, id.high, image.size(), image.channels};
  std::array<std::byte, Arena::kSlack> slack{};
  const std::array<iovec, 3> parts{
      {{&record, sizeof record},
       {dense ? image.data : image.Copy(arena).data, image.row_bytes() * image.height},
       {slack.data(), slack.size()}}};
  const auto bytes = static_cast<ssize_t>(sizeof record + parts[1].iov_len + slack.size());
  if (pwritev(segment_->get(), parts.data(), parts.size(), static_cast<off_t>(offset)) != bytes) {
    return;
  }
  // Publish last: a kill before this leaves the record unseen.
  for (uint64_t bucket = id.low % table_.size();; bucket = (bucket + 1) % table_.size()) {
    if (uint64_t empty = 0; table_[bucket].compare_exchange_strong(empty, offset)) break;
  }
  ++header().images;
}

}  // namespace seedfeed
