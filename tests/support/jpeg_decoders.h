// Decodes a JPEG in each of the ways that must agree, for the tests and the fuzzer.
#pragma once

#include <string>
#include <vector>

#include "common/base/fail.h"
#include "server/codecs/decoder.h"

namespace seedfeed::testing {

inline Bytes AsBytes(const std::string& file) {
  return {reinterpret_cast<const uint8_t*>(file.data()), file.size()};
}

// Each method returns the pixels of `box`, or the message with which the file is refused. A box is
// first cut to fit the image.
class JpegDecoders : RangeReader {
 public:
  static constexpr std::string_view kRefused = "refused: ";
  static constexpr std::string_view kMismatch = "the table does not match";

  // Uses libjpeg-turbo alone.
  std::string Reference(const std::string& file, const Box& box) {
    return Outcome([&] {
      const Size size = libjpeg_->Open(AsBytes(file), arena_).size;
      CheckSize(size.height, size.width);
      return libjpeg_->Decode(Fit(box, size));
    });
  }

  // Decodes as a worker does when it first meets a file, and keeps the table that this makes.
  std::string First(const std::string& file, const Box& box) {
    table.clear();
    return Outcome([&] {
      decoder_.Open(AsBytes(file), false, arena_);
      const Image image = decoder_.Read(Fit(box, decoder_.size()));
      if (const auto& made = decoder_.seek_table()) {
        table.assign(made->bytes().begin(), made->bytes().end());
      }
      return image;
    });
  }

  // Decodes by `table`, as a worker does later. It may also return kMismatch.
  std::string Later(const std::string& file, const Box& box) {
    const std::optional<jpeg::SeekTable> parsed = jpeg::SeekTable::Parse(table, file.size());
    if (!parsed) return std::string(kMismatch);
    file_ = &file;
    try {
      return Outcome([&] {
        decoder_.Open(*parsed, *this, false, arena_);
        return decoder_.Read(Fit(box, decoder_.size()));
      });
    } catch (const SeekTableMismatch&) {
      return std::string(kMismatch);
    }
  }

  // It is empty if First left the file to libjpeg-turbo.
  std::vector<uint8_t> table;
  // The bytes that Later read. They are a copy, so that a sanitizer sees any read outside them.
  std::vector<uint8_t> range;

 private:
  static Box Fit(Box box, Size size) {
    box.top %= size.height;
    box.left %= size.width;
    box.height = std::min(box.height, size.height - box.top);
    box.width = std::min(box.width, size.width - box.left);
    return box;
  }

  template <typename Decode>
  std::string Outcome(const Decode& decode) {
    arena_.Reset();
    try {
      const Image image = decode();
      std::string pixels;
      for (int y = 0; y < image.height; ++y) {
        pixels.append(reinterpret_cast<const char*>(image.Row(y)), image.row_bytes());
      }
      return pixels;
    } catch (const BadSample& error) {
      return std::string(kRefused) + error.what();
    }
  }

  Bytes Read(jpeg::ByteRange wanted) override {
    if (wanted.offset + wanted.bytes > file_->size()) std::abort();
    const Bytes part = AsBytes(*file_).subspan(wanted.offset, wanted.bytes);
    range = std::vector(part.begin(), part.end());
    return range;
  }

  Arena arena_;
  std::unique_ptr<Codec> libjpeg_ = MakeJpegCodec();
  Decoder decoder_;
  const std::string* file_ = nullptr;
};

}  // namespace seedfeed::testing
