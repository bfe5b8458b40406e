#pragma once

#include "common/base/trace.h"
#include "common/stream/random.h"
#include "server/image/image.h"
#include "server/ops/output.h"
#include "server/ops/taps.h"

namespace seedfeed {

// A box to be overwritten once the pixels have become floats. It lives in the arena.
struct Erasure {
  Box box;
  PerChannel value;
  std::optional<Draws> noise;  // In place of `value`.
  bool normalized;             // Whether Normalize came before it.
  Erasure* next = nullptr;
};

// How each row of a batch takes in the row before it.
struct Blend {
  float share = 1;              // The row's own.
  std::optional<Box> box = {};  // What is taken whole. Unset: all is mixed by `share`.
};

// The image that ops work on. Crops, one resize and flips are only noted until pixels are needed,
// so that just the part that shows is decoded and filtered. The bytes are those of doing each in
// turn.
class Canvas {
 public:
  Canvas(LazyImage& lazy_image, Arena& arena, Trace& trace);
  // For the ops that draw once for a batch, and see no pixels.
  Canvas(Size size, Trace& trace);

  Size size() const { return shown_.size(); }
  int channels() const { return channels_; }
  Arena& arena() const { return *arena_; }
  Trace& trace() const { return *trace_; }

  void Crop(const Box& box);
  void Resize(Size size, Filter filter);
  void FlipAcross();
  void FlipDown();

  // The pixels as they now stand, which the caller may change.
  const Image& Pixels();
  void Replace(const Image& image);

  void Erase(const Erasure& erasure);
  const Erasure* erasures() const { return erasures_; }

  Blend blend;

 private:
  void StartOver(Size size);

  LazyImage* lazy_image_ = nullptr;  // Null once image_ has taken its place.
  Image image_;
  int channels_ = 0;
  Arena* arena_ = nullptr;
  Trace* trace_;
  Erasure* erasures_ = nullptr;

  // What is noted: crop to `source_`, resize to `resized_`, crop to `shown_`, flip.
  Box source_;
  Size resized_;
  Filter filter_;
  Box shown_;
  bool flip_across_ = false;
  bool flip_down_ = false;
};

}  // namespace seedfeed
