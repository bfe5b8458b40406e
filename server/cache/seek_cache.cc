#include "server/cache/seek_cache.h"

#include <sys/resource.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "common/base/hash.h"

namespace seedfeed {
namespace {

// A photo's record takes about three times this, so the entries are a third full at the most.
constexpr uint64_t kBytesPerEntry = 1024;
// An image's entry is one of this many, from the one that its id selects.
constexpr size_t kProbes = 16;
// This bounds what a damaged entry can make a reader allocate.
constexpr uint32_t kLargestTable = 16 << 20;

uint32_t TagOf(const ImageId& id) { return static_cast<uint32_t>(id.high); }

uint64_t Checksum(const ImageId& id, std::span<const uint8_t> table) {
  return Hash().Number(id.low).Number(id.high).Bytes(table.data(), table.size()).value();
}

}  // namespace

SharedFd SeekCache::Create(uint64_t budget) {
  // `ulimit -f` applies to segments too, and must not stop a daemon that needs no large one.
  rlimit file_size{};
  getrlimit(RLIMIT_FSIZE, &file_size);
  budget = std::min<uint64_t>({budget, file_size.rlim_cur, INT64_MAX});
  SharedFd segment = MakeSegment("seedfeed-seek", std::max<uint64_t>(budget, sizeof(Header)));
  Reserve(*segment, 0, sizeof(Header));
  return segment;
}

SeekCache::SeekCache(SharedFd segment)
    : segment_(std::move(segment)),
      mapping_(*segment_, Mapping::kReadWrite, 0, sizeof(Header)),
      budget_(SegmentSize(*segment_)),
      buckets_(budget_ / kBytesPerEntry),
      records_start_(sizeof(Header) + (buckets_ + kProbes) * sizeof(Entry)) {}

std::optional<SeekCache::Located> SeekCache::Locate(const ImageId& id) const {
  if (buckets_ == 0) return std::nullopt;
  const uint64_t first = sizeof(Header) + id.low % buckets_ * sizeof(Entry);
  std::array<Entry, kProbes> entries{};
  if (pread(segment_->get(), entries.data(), sizeof entries, static_cast<off_t>(first)) < 0) {
    return std::nullopt;
  }
  for (size_t i = 0; i < kProbes; ++i) {
    if (entries[i].offset != 0 && entries[i].tag != TagOf(id)) continue;
    return Located{entries[i], first + i * sizeof(Entry)};
  }
  return std::nullopt;
}

std::optional<std::span<uint8_t>> SeekCache::Find(const ImageId& id, Arena& arena) const {
  const std::optional<Located> found = Locate(id);
  if (!found || found->entry.offset == 0 || found->entry.bytes > kLargestTable) return std::nullopt;
  const std::span<uint8_t> table = arena.Make<uint8_t>(found->entry.bytes);
  uint64_t checksum = 0;
  const std::array<iovec, 2> parts{{{table.data(), table.size()}, {&checksum, sizeof checksum}}};
  const ssize_t count =
      preadv(segment_->get(), parts.data(), parts.size(), static_cast<off_t>(found->entry.offset));
  if (count != static_cast<ssize_t>(table.size() + sizeof checksum)) return std::nullopt;
  return checksum == Checksum(id, table) ? std::optional(table) : std::nullopt;
}

void SeekCache::Insert(const ImageId& id, std::span<const uint8_t> table) {
  const std::optional<Located> found = Locate(id);
  if (!found || table.size() > kLargestTable) return;
  uint64_t checksum = Checksum(id, table);
  const uint64_t bytes = table.size() + sizeof checksum;
  const uint64_t room = budget_ - records_start_;
  uint64_t before = used();
  do {
    if (before > room || bytes > room - before) return;
  } while (!header().used.compare_exchange_weak(before, before + bytes));

  const Entry entry{records_start_ + before, TagOf(id), static_cast<uint32_t>(table.size())};
  const std::array<iovec, 2> parts{
      {{const_cast<uint8_t*>(table.data()), table.size()}, {&checksum, sizeof checksum}}};
  // A write fails only if memory is short, and the image then simply has no table.
  if (pwritev(segment_->get(), parts.data(), parts.size(), static_cast<off_t>(entry.offset)) < 0) {
    return;
  }
  // Publish last: a kill before this leaves the record unseen.
  std::ignore = pwrite(segment_->get(), &entry, sizeof entry, static_cast<off_t>(found->place));
}

}  // namespace seedfeed
