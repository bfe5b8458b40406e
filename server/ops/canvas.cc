#include "server/ops/canvas.h"

#include <algorithm>
#include <cstring>

#include "server/ops/resample.h"
#include "server/ops/warp.h"

namespace seedfeed {
namespace {

// Returns the part `box` of an image that has been extended without end by `border`.
Image Extended(const Image& in, const Box& box, const Border& border, Arena& arena) {
  const Image out = Image::Make(box.size(), in.channels, arena);
  const Image blank = Image::Make({1, box.width}, in.channels, arena);
  for (int x = 0; x < box.width; ++x)
    std::copy_n(border.levels.data(), in.channels, blank.At(0, x));
  const int begin = std::clamp(-box.left, 0, box.width);
  const int end = std::clamp(in.width - box.left, begin, box.width);
  for (int y = 0; y < out.height; ++y) {
    const int from_y = Inside(box.top + y, in.height, border.mode);
    if (from_y < 0) {
      std::memcpy(out.Row(y), blank.data, out.row_bytes());
      continue;
    }
    const auto extend = [&](int first, int last) {
      if (border.mode == PadMode::kConstant) {
        std::copy(blank.At(0, first), blank.At(0, last), out.At(y, first));
        return;
      }
      for (int x = first; x < last; ++x) {
        std::copy_n(in.At(from_y, Inside(box.left + x, in.width, border.mode)), in.channels,
                    out.At(y, x));
      }
    };
    extend(0, begin);
    if (begin < end) {
      std::copy(in.At(from_y, box.left + begin), in.At(from_y, box.left + end), out.At(y, begin));
    }
    extend(end, out.width);
  }
  return out;
}

}  // namespace

Canvas::Canvas(LazyImage& lazy_image, Arena& arena, Trace& trace, std::span<const Object> objects)
    : lazy_image_(&lazy_image), arena_(&arena), trace_(&trace), objects_(objects) {
  StartOver(lazy_image.size());
}

Canvas::Canvas(Size size, Trace& trace) : trace_(&trace) { StartOver(size); }

void Canvas::StartOver(Size size) {
  source_ = shown_ = Box::Whole(size);
  resized_ = size;
  flip_across_ = flip_down_ = false;
}

void Canvas::Record(Move move) {
  move.earlier = last_move_;
  last_move_ = arena_->New<Move>(move);
  if (objects_.empty()) return;
  // A branch may share the objects, so they are not changed in place.
  const std::span<Object> moved = arena_->Make<Object>(objects_.size());
  std::ranges::transform(objects_, moved.begin(),
                         [&](const Object& it) { return Moved(it, move); });
  objects_ = moved;
}

void Canvas::Crop(const Box& box, const Border& border) {
  Record({Move::kWindow, size(), box, border.mask_value, border.mode});
  Box part{std::max(box.top, 0), std::max(box.left, 0)};
  part.height = std::min(box.bottom(), size().height) - part.top;
  part.width = std::min(box.right(), size().width) - part.left;
  if (part == box) return Show(box);
  // A reflection may need pixels from outside the box.
  if (border.mode != PadMode::kConstant || part.height <= 0 || part.width <= 0) {
    part = Box::Whole(size());
  }
  Show(part);
  Replace(Extended(Pixels(), {box.top - part.top, box.left - part.left, box.height, box.width},
                   border, *arena_));
}

void Canvas::Show(const Box& box) {
  shown_ = {shown_.top + (flip_down_ ? shown_.height - box.top - box.height : box.top),
            shown_.left + (flip_across_ ? shown_.width - box.left - box.width : box.left),
            box.height, box.width};
}

void Canvas::Resize(Size size, Filter filter) {
  if (size == this->size()) return;
  Record({filter.centred ? Move::kCentredResize : Move::kResize, this->size(), Box::Whole(size)});
  if (resized_ != source_.size() || flip_across_ || flip_down_) Pixels();
  source_ = {source_.top + shown_.top, source_.left + shown_.left, shown_.height, shown_.width};
  resized_ = size;
  filter_ = filter;
  shown_ = Box::Whole(size);
}

void Canvas::FlipAcross() {
  Record({Move::kFlipAcross, size(), Box::Whole(size())});
  flip_across_ = !flip_across_;
  for (Erasure* it = erasures_; it != nullptr; it = it->next) {
    it->box.left = shown_.width - it->box.left - it->box.width;
  }
}

void Canvas::FlipDown() {
  Record({Move::kFlipDown, size(), Box::Whole(size())});
  flip_down_ = !flip_down_;
  for (Erasure* it = erasures_; it != nullptr; it = it->next) {
    it->box.top = shown_.height - it->box.top - it->box.height;
  }
}

void Canvas::Warp(const Projection& map, Size size, Filter::Kernel kernel, const Border& border) {
  Record({Move::kWarp, this->size(), Box::Whole(size), border.mask_value, border.mode, map});
  Replace(seedfeed::Warp(Pixels(), map, size, kernel, border.levels.data(), *arena_));
}

LazyImage* Canvas::PrepareToBranch() {
  if (lazy_image_ == nullptr || resized_ != source_.size()) Pixels();
  return lazy_image_;
}

Canvas Canvas::Branch(LazyImage& image, Trace& trace) const {
  Canvas branch = *this;
  branch.lazy_image_ = &image;
  branch.trace_ = &trace;
  return branch;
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
