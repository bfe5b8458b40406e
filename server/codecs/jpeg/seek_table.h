// A seek table holds all that is needed to decode any part of one JPEG from just that part's bytes:
//
//   | Head | Frame, up to its last table | uint32 offsets[rows + 1] | SeekPoint points[] |
//
// `offsets` gives the byte of the file in which each row of MCUs starts, and then the end of the
// scan. Each row has a point at every `spacing` MCUs, and one last point marks the end of the scan.
// Tables never outlive their daemon, so this layout has no version.
#pragma once

#include <optional>
#include <span>

#include "server/codecs/jpeg/frame.h"

namespace seedfeed::jpeg {

// The last DC coefficient of each component. A block stores only its difference from that.
using Predictors = std::array<int, kMostComponents>;

// The state of the entropy decoder at the start of an MCU, after any restart there.
class SeekPoint {
 public:
  // Returns whether a point can hold these predictors, which it can in any valid file.
  static bool CanHold(const Predictors& predictors) {
    return SeekPoint(0, predictors).predictors() == predictors;
  }

  // `bit` counts from the start of the plain data (stuffing.h).
  SeekPoint(uint64_t bit, const Predictors& predictors)
      : word_((bit & kBitMask) | Field(predictors, 0) | Field(predictors, 1) |
              Field(predictors, 2)) {}

  // Positions wrap, at more bits than the longest possible row has. So only distances of up to one
  // row can be recovered.
  uint64_t BitsAfter(SeekPoint earlier) const { return (word_ - earlier.word_) & kBitMask; }
  uint64_t bit_in_byte() const { return word_ % 8; }
  Predictors predictors() const { return {Predictor(0), Predictor(1), Predictor(2)}; }

 private:
  static constexpr int kPositionBits = 28;
  static constexpr int kPredictorBits = 12;
  static constexpr uint64_t kBitMask = (uint64_t{1} << kPositionBits) - 1;
  static_assert(uint64_t{65536} / 8 * kMostMcuBlocks * kMostBlockBytes * 8 <= kBitMask);

  static uint64_t Field(const Predictors& predictors, int component) {
    const uint64_t bits = predictors[component] & ((1 << kPredictorBits) - 1);
    return bits << (kPositionBits + component * kPredictorBits);
  }
  int Predictor(int component) const {
    const uint64_t raised = word_ << (kMostComponents - 1 - component) * kPredictorBits;
    return static_cast<int>(static_cast<int64_t>(raised) >> (64 - kPredictorBits));
  }

  uint64_t word_;
};

struct ByteRange {
  uint64_t offset;
  uint64_t bytes;
};

// A view of a seek table's bytes, which must be aligned to 8 and outlive it.
class SeekTable {
 public:
  // At most this many blocks lie between two points.
  static constexpr int kMostSpacedBlocks = 62;

  // Allocates a table whose offsets and points are yet to be filled in.
  static SeekTable Make(const Frame& frame, int spacing, Arena& arena);
  // Returns nothing unless the bytes have the form of a table for a file of `file_bytes`. Their
  // points may still be wrong, which the decoder checks.
  static std::optional<SeekTable> Parse(std::span<uint8_t> bytes, uint64_t file_bytes);

  Bytes bytes() const { return bytes_; }
  const Frame& frame() const { return frame_; }
  int spacing() const { return spacing_; }
  int points_per_row() const { return DivideUp(frame_.mcus().width, spacing_); }
  std::span<uint32_t> offsets() const { return offsets_; }
  std::span<SeekPoint> points() const { return points_; }

  // Returns the part of the file that holds the rows which the pixels of `box` are made from.
  ByteRange RangeFor(const Box& box) const;

 private:
  struct Head {
    uint32_t spacing;
    uint32_t frame_bytes;
  };

  SeekTable() = default;
  // These return where a part starts in the table, and the table's size.
  size_t OffsetsStart() const;
  size_t PointsStart() const;
  size_t TotalBytes() const;
  void PointInto(std::span<uint8_t> bytes);

  Frame frame_;
  int spacing_ = 0;
  Bytes bytes_;
  std::span<uint32_t> offsets_;
  std::span<SeekPoint> points_;
};

}  // namespace seedfeed::jpeg
