#pragma once

#include "common/base/trace.h"
#include "common/stream/random.h"
#include "server/image/image.h"
#include "server/ops/geometry.h"
#include "server/ops/output.h"
#include "server/ops/taps.h"

namespace seedfeed {

// A box that RandomErasing overwrites after the pixels have been converted to floats. Erasures form
// a linked list in the arena.
struct Erasure {
  Box box;
  PerChannel value;
  std::optional<Draws> noise;  // If this is set, normal noise is written in place of `value`.
  // True if Normalize came before the erasing, so that the value is already normalised.
  bool normalized;
  Erasure* next = nullptr;
};

// Says how MixUp or CutMix combines each row of a batch with the row before it.
struct Blend {
  float share = 1;  // The weight of the row's own image and label.
  // CutMix copies this box from the other row. If it is unset, all pixels are blended by `share`.
  std::optional<Box> box = {};
};

// What an op puts outside an image's edges.
struct Border {
  std::array<uint8_t, kMaxChannels> levels{};
  double mask_value = 0;
  PadMode mode = PadMode::kConstant;
};

// The image that ops work on. Crops, one resize and flips are only recorded until an op needs
// pixels. Then just the part that remains visible is decoded and resampled. The result has the same
// bytes as doing each operation in turn.
//
// Each geometric method also moves the sample's boxes, and adds a Move for its masks to follow. So
// an op needs no code for either.
class Canvas {
 public:
  Canvas(LazyImage& lazy_image, Arena& arena, Trace& trace, std::span<const Object> objects = {});
  // Makes a canvas with no pixels, for MixUp and CutMix, which only draw a Blend.
  Canvas(Size size, Trace& trace);

  Size size() const { return shown_.size(); }
  Arena& arena() const { return *arena_; }
  Trace& trace() const { return *trace_; }

  // The box may reach past the image's edges.
  void Crop(const Box& box, const Border& border = {});
  void Resize(Size size, Filter filter);
  void FlipAcross();
  void FlipDown();
  // The image may have up to three channels.
  void Warp(const Projection& map, Size size, Filter::Kernel kernel, const Border& border);

  // The last of the geometric changes, or null if there has been none.
  const Move* last_move() const { return last_move_; }
  std::span<const Object> objects() const { return objects_; }
  // The objects must be allocated in arena().
  void set_objects(std::span<const Object> objects) { objects_ = objects; }

  // Carries out the recorded operations and returns the pixels, which the caller may change in
  // place.
  const Image& Pixels();
  // Makes `image` the canvas's pixels. It must be allocated in arena(), and show the same scene in
  // the same place.
  void Replace(const Image& image);

  // Returns the stored image, or null if its pixels have been read. A resize that is only recorded
  // is carried out first, so that branches need not each repeat it.
  LazyImage* PrepareToBranch();
  // Returns a canvas that goes on from here by itself. It reads `image`, which stands for the
  // stored image if that has not been read, and otherwise for Pixels().
  Canvas Branch(LazyImage& image, Trace& trace) const;

  void Erase(const Erasure& erasure);
  const Erasure* erasures() const { return erasures_; }

  Blend blend;

 private:
  void StartOver(Size size);
  void Record(Move move);
  void Show(const Box& box);

  LazyImage* lazy_image_ = nullptr;  // Null once the pixels have been read into image_.
  Image image_;
  Arena* arena_ = nullptr;
  Trace* trace_;
  Erasure* erasures_ = nullptr;
  const Move* last_move_ = nullptr;
  std::span<const Object> objects_;

  // The recorded operations, in this order: crop to `source_`, resize to `resized_`, crop to
  // `shown_`, and flip.
  Box source_;
  Size resized_;
  Filter filter_;
  Box shown_;
  bool flip_across_ = false;
  bool flip_down_ = false;
};

}  // namespace seedfeed
