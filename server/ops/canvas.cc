#include "server/ops/canvas.h"

#include "server/ops/resample.h"

namespace seedfeed {

Canvas::Canvas(Picture& picture, Arena& arena)
    : picture_(&picture), channels_(picture.channels()), arena_(&arena) {
  StartOver(picture.size());
}

void Canvas::StartOver(Size size) {
  source_ = shown_ = Box::Whole(size);
  resized_ = size;
  flip_across_ = false;
}

void Canvas::Crop(const Box& box) {
  shown_ = {shown_.top + box.top,
            shown_.left + (flip_across_ ? shown_.width - box.left - box.width : box.left),
            box.height, box.width};
}

void Canvas::Resize(Size size, Filter filter) {
  if (size == this->size()) return;
  if (resized_ != source_.size() || flip_across_) Pixels();
  source_ = {source_.top + shown_.top, source_.left + shown_.left, shown_.height, shown_.width};
  resized_ = size;
  filter_ = filter;
  shown_ = Box::Whole(size);
}

const Image& Canvas::Pixels() {
  const auto read = [this](Box box) {
    box.top += source_.top;
    box.left += source_.left;
    return picture_ != nullptr ? picture_->Read(box) : image_.Crop(box);
  };
  if (resized_ == source_.size() && !flip_across_) {
    Replace(read(shown_));
    return image_;
  }
  CheckSize(shown_.height, shown_.width);
  const Taps across = Taps::Make(source_.width, resized_.width, shown_.left, shown_.width,
                                 flip_across_, filter_, *arena_);
  const Taps down = Taps::Make(source_.height, resized_.height, shown_.top, shown_.height, false,
                               filter_, *arena_);
  const Image in = read({down.first_input, across.first_input, down.inputs, across.inputs});
  Replace(Resample(in, across, down, *arena_));
  return image_;
}

void Canvas::Replace(const Image& image) {
  picture_ = nullptr;
  image_ = image;
  channels_ = image.channels;
  StartOver(image.size());
}

}  // namespace seedfeed
