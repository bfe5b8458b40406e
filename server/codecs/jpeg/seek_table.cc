#include "server/codecs/jpeg/seek_table.h"

#include <algorithm>

namespace seedfeed::jpeg {
namespace {

constexpr size_t RoundUpTo8(size_t bytes) { return (bytes + 7) / 8 * 8; }

size_t FrameBytes(const Frame& frame) { return offsetof(Frame, tables) + frame.table_bytes; }

// A range ends with the byte in which the next row starts, and the zero that may be stuffed after
// it. At the end of the scan, those two bytes are the end marker.
constexpr uint64_t kBytesPastOffset = 2;

}  // namespace

size_t SeekTable::OffsetsStart() const { return RoundUpTo8(sizeof(Head) + FrameBytes(frame_)); }

size_t SeekTable::PointsStart() const {
  return RoundUpTo8(OffsetsStart() + (frame_.mcus().height + 1) * sizeof(uint32_t));
}

size_t SeekTable::TotalBytes() const {
  return PointsStart() + (frame_.mcus().height * points_per_row() + 1) * sizeof(SeekPoint);
}

void SeekTable::PointInto(std::span<uint8_t> bytes) {
  const size_t rows = frame_.mcus().height;
  bytes_ = bytes;
  offsets_ = {reinterpret_cast<uint32_t*>(&bytes[OffsetsStart()]), rows + 1};
  points_ = {reinterpret_cast<SeekPoint*>(&bytes[PointsStart()]), rows * points_per_row() + 1};
}

SeekTable SeekTable::Make(const Frame& frame, int spacing, Arena& arena) {
  SeekTable table;
  table.frame_ = frame;
  table.spacing_ = spacing;
  const std::span<uint8_t> bytes = arena.Make<uint8_t>(table.TotalBytes());
  std::fill_n(bytes.data(), table.PointsStart(), 0);
  const Head head{static_cast<uint32_t>(spacing), static_cast<uint32_t>(FrameBytes(frame))};
  std::memcpy(bytes.data(), &head, sizeof head);
  std::memcpy(&bytes[sizeof head], &frame, head.frame_bytes);
  table.PointInto(bytes);
  return table;
}

std::optional<SeekTable> SeekTable::Parse(std::span<uint8_t> bytes, uint64_t file_bytes) {
  Head head{};
  if (bytes.size() <= sizeof head) return std::nullopt;
  std::memcpy(&head, bytes.data(), sizeof head);
  if (head.frame_bytes > std::min(sizeof(Frame), bytes.size() - sizeof head)) return std::nullopt;
  SeekTable table;
  std::memcpy(static_cast<void*>(&table.frame_), &bytes[sizeof head], head.frame_bytes);
  if (head.frame_bytes != FrameBytes(table.frame_) || !table.frame_.Supported()) {
    return std::nullopt;
  }
  const uint32_t widest = kMostSpacedBlocks / table.frame_.mcu_blocks();
  if (head.spacing < 1 || head.spacing > widest) return std::nullopt;
  table.spacing_ = static_cast<int>(head.spacing);
  if (bytes.size() != table.TotalBytes()) return std::nullopt;
  table.PointInto(bytes);
  const bool within_file = table.offsets_.back() + kBytesPastOffset <= file_bytes;
  if (!within_file || !std::ranges::is_sorted(table.offsets_)) return std::nullopt;
  return table;
}

ByteRange SeekTable::RangeFor(const Box& box) const {
  const Box mcus = frame_.McusFor(box);
  const uint64_t start = offsets_[mcus.top];
  return {start, offsets_[mcus.top + mcus.height] + kBytesPastOffset - start};
}

}  // namespace seedfeed::jpeg
