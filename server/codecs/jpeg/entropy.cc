#include "server/codecs/jpeg/entropy.h"

#include <algorithm>

#include "server/codecs/jpeg/stuffing.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/jpeg/entropy.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "server/codecs/jpeg/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Copies a block to `to`, and leaves zeros in its place.
HWY_INLINE void MoveBlock(int16_t* from, int16_t* to) {
  const hn::CappedTag<int16_t, 16> d;
#pragma GCC unroll 8
  for (size_t i = 0; i < kBlockValues; i += hn::Lanes(d)) {
    hn::StoreU(hn::LoadU(d, from + i), d, to + i);
    hn::StoreU(hn::Zero(d), d, from + i);
  }
}

// Gives each idle lane the next stretch of the crop, which is the MCUs from one point to the next.
// It collects their blocks in a ring of rows, and passes on each row that is complete.
class CropReader {
 public:
  CropReader(const SeekTable& table, const Box& mcus, Bytes data, Arena& arena)
      : table_(table),
        mcus_(mcus),
        image_width_(table.frame().mcus().width),
        per_row_(table.points_per_row()),
        first_stretch_(mcus.left / table.spacing()),
        stretches_(DivideUp(mcus.left + mcus.width, table.spacing()) - first_stretch_),
        next_stretch_(first_stretch_) {
    // The position is checked only after each run, so a bad file is read past its end.
    uint8_t* plain =
        arena.Make<uint8_t>(data.size() + SeekTable::kMostSpacedBlocks * kMostBlockBytes).data();
    uint8_t* end = plain;
    while (Unstuff(data, end) != 0) continue;  // The survey has checked the restart markers.
    plain_bits_ = (end - plain) * 8;
    row_bit_ = table.points()[mcus.top * per_row_].bit_in_byte();
    lanes_ = arena.New<Lanes>(table.frame(), table.spacing(), plain, arena);
    MakeRing(arena);
  }

  bool Read(RowSink& sink) {
    while (oldest_row_ < mcus_.height) {
      bool busy = false;
      for (int lane = 0; lane < kLanes; ++lane) {
        if (lanes_->finished(lane)) Collect(lane);
        // Rows are passed on only when the ring is full, since that work evicts the lookup tables.
        if (lanes_->idle(lane) && !StartStretch(lane)) {
          if (!regular_ || !PassOnRows(sink)) return false;
          StartStretch(lane);
        }
        busy |= !lanes_->idle(lane);
      }
      if (!regular_ || (busy && !lanes_->Advance())) return false;
    }
    return true;
  }

 private:
  // Says where one block of an MCU goes in a row of the ring. Both distances count coefficients.
  struct Place {
    int component;
    size_t start;
    size_t mcu_stride;
  };

  // What a lane is working on. A run is the part of a stretch up to the next restart.
  struct Work {
    int16_t* row;     // The row in the ring,
    int* unfinished;  // and its count in unfinished_.
    // The run starts at this MCU of the image and has `run` MCUs. The stretch ends at `end`.
    int y;
    int x;
    int run;
    int end;
    Predictors predictors;
    // The point at which the stretch starts, and its bit in the plain data.
    const SeekPoint* point;
    uint64_t point_bit;
  };

  void MakeRing(Arena& arena) {
    const Frame& frame = table_.frame();
    places_ = arena.Make<Place>(frame.mcu_blocks());
    Place* place = places_.data();
    std::array<std::pair<size_t, size_t>, 2 * kMostComponents> paddings{};
    auto* padding = paddings.data();
    for (int c = 0; c < frame.count; ++c) {
      const size_t across = frame.components[c].across;
      for (int y = 0; y < frame.components[c].down; ++y) {
        for (size_t x = 0; x < across; ++x) {
          *place++ = {c, row_values_ + x * kBlockValues, across * kBlockValues};
        }
        const size_t used = row_values_ + mcus_.width * across * kBlockValues;
        row_values_ += PaddedBlocks(mcus_.width * across) * kBlockValues;
        *padding++ = {used, row_values_};
      }
    }
    // The ring stays within the second-level cache, unless the image is very wide.
    constexpr int kRingValues = 32768;
    const int keeping_lanes_busy = DivideUp(2 * kLanes, stretches_) + 1;
    ring_rows_ =
        std::min(std::max<int>(kRingValues / row_values_, keeping_lanes_busy), mcus_.height);
    ring_ = arena.Make<int16_t>(ring_rows_ * row_values_).data();
    unfinished_ = arena.Make<int>(ring_rows_);
    for (int y = 0; y < ring_rows_; ++y) {
      for (const auto& [start, end] : paddings) std::fill(Row(y) + start, Row(y) + end, 0);
    }
  }

  int16_t* Row(int row) const { return ring_ + row % ring_rows_ * row_values_; }

  bool PassOnRows(RowSink& sink) {
    while (oldest_row_ < next_row_ && unfinished_[oldest_row_ % ring_rows_] == 0) {
      if (!sink.Take(Row(oldest_row_++))) return false;
    }
    return true;
  }

  // Returns false if no stretch is left, or the ring has no room for the next.
  bool StartStretch(int lane) {
    if (next_row_ == std::min(mcus_.height, oldest_row_ + ring_rows_)) return false;
    const int y = mcus_.top + next_row_;
    const SeekPoint* row = &table_.points()[y * per_row_];
    const SeekPoint* point = row + next_stretch_;
    const int x = next_stretch_ * table_.spacing();
    Work& work = work_[lane];
    work = {Row(next_row_),
            &unfinished_[next_row_ % ring_rows_],
            y,
            x,
            0,
            std::min(x + table_.spacing(), mcus_.left + mcus_.width),
            point->predictors(),
            point,
            row_bit_ + point->BitsAfter(*row)};
    if (next_stretch_ == first_stretch_) *work.unfinished = stretches_;
    if (++next_stretch_ == first_stretch_ + stretches_) {
      next_stretch_ = first_stretch_;
      row_bit_ += row[per_row_].BitsAfter(*row);
      ++next_row_;
    }
    StartRun(lane, work.point_bit);
    return true;
  }

  // Returns how many MCUs have passed since the last restart, at the lane's next MCU.
  int SinceRestart(const Work& work) const {
    return (work.y * image_width_ + work.x) % table_.frame().restart_interval;
  }

  void StartRun(int lane, uint64_t bit) {
    Work& work = work_[lane];
    const int interval = table_.frame().restart_interval;
    work.run = work.end - work.x;
    if (interval != 0) work.run = std::min(work.run, interval - SinceRestart(work));
    regular_ &= bit <= plain_bits_;
    lanes_->Start(lane, bit, work.run);
  }

  // Moves the blocks of a finished run to the ring, and goes on with the rest of its stretch.
  void Collect(int lane) {
    Work& work = work_[lane];
    int16_t* block = lanes_->Blocks(lane, work.run);
    Predictors predictors = work.predictors;
    const std::span<const Place> places = places_;
    for (int x = work.x - mcus_.left, end = x + work.run; x < end; ++x) {
      for (const Place& place : places) {
        int16_t* target = x >= 0 ? work.row + place.start + x * place.mcu_stride : unwanted_.data();
        const int dc = predictors[place.component] += *block;
        MoveBlock(block, target);
        *target = static_cast<int16_t>(dc);
        block += kBlockValues;
      }
    }
    work.x += work.run;
    work.predictors = predictors;
    uint64_t bit = lanes_->Stop(lane);
    regular_ &= bit <= plain_bits_;
    const bool last = work.x == image_width_ && work.point + 1 == &table_.points().back();
    if (table_.frame().restart_interval != 0 && SinceRestart(work) == 0 && !last) {
      bit = (bit + 7) / 8 * 8;
      work.predictors = {};
    }
    if (work.x < work.end) return StartRun(lane, bit);
    --*work.unfinished;
    if (work.x % table_.spacing() != 0 && work.x != image_width_) return;
    // A whole stretch must end exactly at the next point.
    regular_ &= work.point[1].BitsAfter(*work.point) == bit - work.point_bit &&
                work.point[1].predictors() == work.predictors;
  }

  const SeekTable& table_;
  const Box mcus_;
  const int image_width_;  // In MCUs.
  const int per_row_;
  const int first_stretch_;
  const int stretches_;  // In each row of the crop.
  uint64_t plain_bits_;
  bool regular_ = true;

  Lanes* lanes_;
  std::array<Work, kLanes> work_;
  // These rows count from the top of the crop. `row_bit_` is where `next_row_` starts.
  int oldest_row_ = 0;
  int next_row_ = 0;
  int next_stretch_;
  uint64_t row_bit_;

  std::span<Place> places_;
  size_t row_values_ = 0;
  int ring_rows_ = 0;
  int16_t* ring_ = nullptr;
  std::span<int> unfinished_;  // The number of stretches that each row of the ring lacks.
  std::array<int16_t, kBlockValues> unwanted_;  // Takes the blocks to the left of the crop.
};

bool ReadCrop(const SeekTable& table, const Box& mcus, Bytes data, RowSink& sink, Arena& arena) {
  return CropReader(table, mcus, data, arena).Read(sink);
}

}  // namespace
}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed::jpeg {

HWY_EXPORT(ReadCrop);

bool DecodeCoefficients(const SeekTable& table, const Box& mcus, Bytes data, RowSink& sink,
                        Arena& arena) {
  return HWY_DYNAMIC_DISPATCH(ReadCrop)(table, mcus, data, sink, arena);
}

}  // namespace seedfeed::jpeg
#endif
