#include "server/codecs/jpeg/crop.h"

#include <algorithm>

#include "server/codecs/jpeg/colour.h"
#include "server/codecs/jpeg/entropy.h"
#include "server/codecs/jpeg/idct.h"

namespace seedfeed::jpeg {
namespace {

Sampling SamplingOf(const Frame& frame) {
  if (frame.count == 1) return Sampling::kGrey;
  if (frame.halved_down()) return Sampling::k420;
  return frame.halved_across() ? Sampling::k422 : Sampling::k444;
}

// One component's levels for the last two rows of MCUs. Coordinates are those of the whole image,
// counted in the component's own samples.
class Plane {
 public:
  Plane() = default;
  Plane(const Frame& frame, int component, const Box& mcus, Arena& arena)
      : steps_(frame.Quantisation(component)),
        block_rows_(frame.components[component].down),
        blocks_(PaddedBlocks(mcus.width * frame.components[component].across)),
        left_(mcus.left * 8 * frame.components[component].across),
        // Each row has a margin before it, and the last also has one after it.
        stride_(kPixelGroup + 8 * blocks_),
        levels_(arena.Make<uint8_t>(16 * block_rows_ * stride_ + kPixelGroup).data()) {}

  uint8_t* At(int y, int x) const {
    return levels_ + (y & (16 * block_rows_ - 1)) * stride_ + kPixelGroup + (x - left_);
  }

  // Transforms the component's blocks in a row of MCUs, and moves `blocks` past them.
  bool Fill(int mcu_row, const int16_t*& blocks) const {
    for (int row = 0; row < block_rows_; ++row, blocks += blocks_ * kBlockValues) {
      uint8_t* out = At(8 * (mcu_row * block_rows_ + row), left_);
      if (!InverseDct(blocks, blocks_, steps_, out, stride_)) return false;
    }
    return true;
  }

 private:
  Steps steps_{};
  int block_rows_ = 0;
  size_t blocks_ = 0;
  int left_ = 0;
  size_t stride_ = 0;
  uint8_t* levels_ = nullptr;
};

// Turns each row of MCUs into pixels while its levels are still in the CPU's cache.
class PixelWriter : public RowSink {
 public:
  PixelWriter(const Frame& frame, const Box& box, const Box& mcus, Arena& arena)
      : frame_(frame),
        sampling_(SamplingOf(frame)),
        box_(box),
        left_(frame.halved_across() ? box.left / 2 * 2 : box.left),
        mcu_row_(mcus.top),
        next_row_(box.top) {
    for (int c = 0; c < frame.count; ++c) planes_[c] = Plane(frame, c, mcus, arena);
    const int width = box.left + box.width - left_;
    const ptrdiff_t stride = ptrdiff_t{3} * width;
    uint8_t* data = arena.Make<uint8_t>(stride * box.height + 3 * kPixelGroup).data();
    image_ = {data, box.height, width, 3, stride};
  }

  Image image() const { return image_.Crop({0, box_.left - left_, box_.height, box_.width}); }

  bool Take(const int16_t* blocks) override {
    for (int c = 0; c < frame_.count; ++c) {
      if (!planes_[c].Fill(mcu_row_, blocks)) return false;
    }
    const int top = mcu_row_++ * frame_.mcu_size().height;
    int end = top + frame_.mcu_size().height;
    if (frame_.halved_across()) ExtendChroma(top, end);
    // In 4:2:0, the last row of pixels needs chroma from the next row of MCUs.
    if (frame_.halved_down() && end < frame_.height) --end;
    for (end = std::min(end, box_.top + box_.height); next_row_ < end; ++next_row_) {
      ConvertRow(sampling_, RowsFor(next_row_), image_.width, image_.Row(next_row_ - box_.top));
    }
    return true;
  }

 private:
  // Repeats halved chroma past the image's sides, for the rows of pixels from `top` to `end`.
  void ExtendChroma(int top, int end) const {
    const int halving = frame_.halved_down() ? 2 : 1;
    const int last = (frame_.width - 1) / 2;
    for (int c = 1; c < frame_.count; ++c) {
      const Plane& plane = planes_[c];
      for (int y = top / halving; y < end / halving; ++y) {
        if (left_ == 0) *plane.At(y, -1) = *plane.At(y, 0);
        if (left_ + image_.width == frame_.width) *plane.At(y, last + 1) = *plane.At(y, last);
      }
    }
  }

  PlaneRows RowsFor(int y) const {
    PlaneRows rows{planes_[0].At(y, left_), {}, {}};
    const int x = frame_.halved_across() ? left_ / 2 : left_;
    const int near = frame_.halved_down() ? y / 2 : y;
    const int far = std::clamp(y % 2 == 0 ? near - 1 : near + 1, 0, (frame_.height - 1) / 2);
    for (int c = 1; c < frame_.count; ++c) {
      rows.chroma[c - 1] = planes_[c].At(near, x);
      rows.farther[c - 1] = planes_[c].At(far, x);
    }
    return rows;
  }

  const Frame& frame_;
  Sampling sampling_;
  Box box_;
  int left_;  // The first column that is converted.
  std::array<Plane, kMostComponents> planes_;
  Image image_;
  int mcu_row_;
  int next_row_;
};

}  // namespace

std::optional<Image> DecodeCrop(const SeekTable& table, const Box& box, Bytes data, Arena& arena) {
  const Box mcus = table.frame().McusFor(box);
  PixelWriter writer(table.frame(), box, mcus, arena);
  if (!DecodeCoefficients(table, mcus, data, writer, arena)) return std::nullopt;
  return writer.image();
}

}  // namespace seedfeed::jpeg
