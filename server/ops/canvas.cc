#include "server/ops/canvas.h"

#include "server/ops/resample.h"

namespace seedfeed {

Canvas::Canvas(LazyImage& lazy_image, Arena& arena, Trace& trace)
    : lazy_image_(&lazy_image), arena_(&arena), trace_(&trace) {
  StartOver(lazy_image.size());
}

Canvas::Canvas(Size size, Trace& trace) : trace_(&trace) { StartOver(size); }

void Canvas::StartOver(Size size) {
  source_ = shown_ = Box::Whole(size);
  resized_ = size;
  flip_across_ = flip_down_ = false;
}

void Canvas::Crop(const Box& box) {
  shown_ = {shown_.top + (flip_down_ ? shown_.height - box.top - box.height : box.top),
            shown_.left + (flip_across_ ? shown_.width - box.left - box.width : box.left),
            box.height, box.width};
}

void Canvas::Resize(Size size, Filter filter) {
  if (size == this->size()) return;
  if (resized_ != source_.size() || flip_across_ || flip_down_) Pixels();
  source_ = {source_.top + shown_.top, source_.left + shown_.left, shown_.height, shown_.width};
  resized_ = size;
  filter_ = filter;
  shown_ = Box::Whole(size);
}

void Canvas::FlipAcross() {
  flip_across_ = !flip_across_;
  for (Erasure* it = erasures_; it != nullptr; it = it->next) {
    it->box.left = shown_.width - it->box.left - it->box.width;
  }
}

void Canvas::FlipDown() {
  flip_down_ = !flip_down_;
  for (Erasure* it = erasures_; it != nullptr; it = it->next) {
    it->box.top = shown_.height - it->box.top - it->box.height;
  }
}

void Canvas::Erase(const Erasure& erasure) {
  Erasure** end = &erasures_;
  while (*end != nullptr) end = &(*end)->next;
  *end = arena_->New<Erasure>(erasure);
}

const Image& Canvas::Pixels() {
  const auto read = [this](Box box, bool to_keep) {
    box.top += source_.top;
    box.left += source_.left;
    if (lazy_image_ == nullptr) return image_.Crop(box);
    trace_->Lap(kOpsStage);
    const Image image = to_keep ? lazy_image_->Read(box) : lazy_image_->Peek(box);
    trace_->Lap(kDecodeStage);
    return image;
  };
  if (resized_ == source_.size() && !flip_across_ && !flip_down_) {
    Replace(read(shown_, true));
    return image_;
  }
  CheckSize(shown_.height, shown_.width);
  const Taps across = Taps::Make(source_.width, resized_.width, shown_.left, shown_.width,
                                 flip_across_, filter_, *arena_);
  const Taps down = Taps::Make(source_.height, resized_.height, shown_.top, shown_.height,
                               flip_down_, filter_, *arena_);
  const Image in = read({down.first_input, across.first_input, down.inputs, across.inputs}, false);
  Replace(Resample(in, across, down, *arena_));
  return image_;
}

void Canvas::Replace(const Image& image) {
  lazy_image_ = nullptr;
  image_ = image;
  StartOver(image.size());
}

}  // namespace seedfeed
