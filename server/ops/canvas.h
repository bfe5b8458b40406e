#pragma once

#include "server/image/image.h"
#include "server/ops/taps.h"

namespace seedfeed {

// The image that ops work on. Crops, one resize and flips are only noted until pixels are needed,
// so that just the part that shows is decoded and filtered. The bytes are those of doing each in
// turn.
class Canvas {
 public:
  Canvas(Picture& picture, Arena& arena);

  Size size() const { return shown_.size(); }
  int channels() const { return channels_; }
  Arena& arena() const { return *arena_; }

  void Crop(const Box& box);
  void Resize(Size size, Filter filter);
  void FlipAcross() { flip_across_ = !flip_across_; }

  // The pixels as they now stand, which the caller may change.
  const Image& Pixels();
  void Replace(const Image& image);

 private:
  void StartOver(Size size);

  Picture* picture_;  // Null once image_ has taken its place.
  Image image_;
  int channels_;
  Arena* arena_;

  // What is noted: crop to `source_`, resize to `resized_`, crop to `shown_`, flip.
  Box source_;
  Size resized_;
  Filter filter_;
  Box shown_;
  bool flip_across_ = false;
};

}  // namespace seedfeed
