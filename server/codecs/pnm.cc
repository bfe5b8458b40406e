// PPM and PGM, in their binary and text forms. The only library that reads all of these, libnetpbm,
// holds code under the GPL and keeps its error handling in global variables.
#include <algorithm>
#include <charconv>

#include "common/base/fail.h"
#include "server/codecs/codec.h"

namespace seedfeed {
namespace {

class PnmCodec : public Codec {
 public:
  Header Open(Bytes file, Arena& arena) override {
    arena_ = &arena;
    text_ = file[1] <= '3';
    channels_ = file[1] == '3' || file[1] == '6' ? 3 : 1;
    unread_ = std::string_view(reinterpret_cast<const char*>(file.data()), file.size()).substr(2);
    const uint32_t width = Number();
    const uint32_t height = Number();
    most_ = Number();
    CheckSize(height, width);
    if (most_ == 0 || most_ > UINT16_MAX)
      Fail<BadSample>("a PPM cannot have the maximum {}", most_);
    size_ = {static_cast<int>(height), static_cast<int>(width)};
    unread_.remove_prefix(unread_.empty() ? 0 : 1);
    return {size_, {}};
  }

  Image Decode(const Box& box) override {
    if (!text_ && most_ == 255 && channels_ == 3) {
      auto* data = const_cast<uint8_t*>(Raw(1));
      return Image{data, size_.height, size_.width, 3, ptrdiff_t{3} * size_.width}.Crop(box).Copy(
          *arena_);
    }
    const std::span<const uint16_t> values = Values();
    const Image image = Image::Make(box.size(), 3, *arena_);
    for (int y = 0; y < box.height; ++y) {
      const uint16_t* row =
          &values[(size_t{1} * (box.top + y) * size_.width + box.left) * channels_];
      for (int i = 0; i < 3 * box.width; ++i) {
        image.Row(y)[i] = (row[channels_ == 3 ? i : i / 3] * 510 + most_) / (2 * most_);
      }
    }
    return image;
  }

  std::optional<Image> DecodeValues() override {
    if (channels_ != 1) return std::nullopt;
    const std::span<const uint16_t> values = Values();
    const Image image = Image::Make(size_, most_ > 255 ? 2 : 1, *arena_);
    if (most_ > 255) std::memcpy(image.data, values.data(), values.size_bytes());
    if (most_ <= 255) std::ranges::copy(values, image.data);
    return image;
  }

 private:
  size_t count() const { return size_t{1} * size_.height * size_.width * channels_; }

  const uint8_t* Raw(size_t value_bytes) const {
    if (unread_.size() < count() * value_bytes) Fail<BadSample>("the PPM is truncated");
    return reinterpret_cast<const uint8_t*>(unread_.data());
  }

  std::span<const uint16_t> Values() {
    const bool wide = !text_ && most_ > 255;
    const uint8_t* raw = Raw(wide ? 2 : 1);
    const std::span<uint16_t> values = arena_->Make<uint16_t>(count());
    for (size_t i = 0; i < values.size(); ++i) {
      const uint32_t value = text_ ? Number() : wide ? raw[2 * i] << 8 | raw[2 * i + 1] : raw[i];
      values[i] = std::min(value, most_);
    }
    return values;
  }

  // Reads a decimal number, after any white space and comments.
  uint32_t Number() {
    for (;;) {
      unread_.remove_prefix(std::min(unread_.find_first_not_of(" \t\n\v\f\r"), unread_.size()));
      if (!unread_.starts_with('#')) break;
      unread_.remove_prefix(std::min(unread_.find_first_of("\r\n"), unread_.size()));
    }
    if (unread_.empty()) Fail<BadSample>("the PPM is truncated");
    uint32_t number = 0;
    const auto [end, error] = std::from_chars(unread_.begin(), unread_.end(), number);
    if (error != std::errc()) Fail<BadSample>("the file is not an image");
    unread_.remove_prefix(end - unread_.begin());
    return number;
  }

  Arena* arena_ = nullptr;
  std::string_view unread_;
  bool text_ = false;
  int channels_ = 0;
  uint32_t most_ = 0;
  Size size_;
};

}  // namespace

std::unique_ptr<Codec> MakePnmCodec() { return std::make_unique<PnmCodec>(); }

}  // namespace seedfeed
