#include <algorithm>
#include <array>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/codecs/codec.h"
#include "server/codecs/jpeg_frame.h"
#include "server/codecs/jpeg_memory.h"

// clang-format off
#include <jerror.h>
// clang-format on

namespace seedfeed {
namespace {

constexpr std::array<uint8_t, 2> kEndOfImage{0xFF, JPEG_EOI};

// Converts Adobe's inverted CMYK to RGB by Pillow's formula. It works in place, and each pixel
// shrinks from 4 bytes to 3.
void CmykToRgb(uint8_t* row, size_t pixels) {
  for (size_t x = 0; x < pixels; ++x) {
    const int white = row[4 * x + 3];
    for (size_t c = 0; c < 3; ++c) {
      row[3 * x + c] = static_cast<uint8_t>((row[4 * x + c] * white + 127) / 255);
    }
  }
}

// Our callbacks throw C++ exceptions through libjpeg's frames. That is safe because those frames
// own nothing: all of libjpeg's memory is in the arena.
class JpegCodec : public Codec {
 public:
  JpegCodec() {
    decoder_.err = jpeg_std_error(&errors_);
    errors_.error_exit = OnError;
    errors_.emit_message = OnWarning;
    jpeg_create_decompress(&decoder_);
    AllocateFromArena(decoder_);
    jpeg_save_markers(&decoder_, JPEG_APP0 + 1, 0xFFFF);
    source_.init_source = source_.term_source = [](j_decompress_ptr /*decoder*/) {};
    source_.fill_input_buffer = OnEndOfFile;
    source_.skip_input_data = Skip;
    source_.resync_to_restart = jpeg_resync_to_restart;
    decoder_.src = &source_;
    progress_.progress_monitor = CheckScans;
    decoder_.progress = &progress_;
  }
  JpegCodec(const JpegCodec&) = delete;
  ~JpegCodec() override { jpeg_destroy_decompress(&decoder_); }

  Header Open(Bytes file, Arena& arena) override {
    jpeg_abort_decompress(&decoder_);
    // Without this, libjpeg would use the previous file's tables for a file that lacks its own.
    std::ranges::fill(decoder_.quant_tbl_ptrs, nullptr);
    std::ranges::fill(decoder_.dc_huff_tbl_ptrs, nullptr);
    std::ranges::fill(decoder_.ac_huff_tbl_ptrs, nullptr);
    decoder_.client_data = arena_ = &arena;
    source_.next_input_byte = file.data();
    source_.bytes_in_buffer = file.size();
    source_.ran_out = false;
    errors_.num_warnings = 0;
    ends_properly_ = file.size() >= 2 && std::ranges::equal(file.last(2), kEndOfImage);
    jpeg_read_header(&decoder_, TRUE);

    Header header{{static_cast<int>(decoder_.image_height), static_cast<int>(decoder_.image_width)},
                  {}};
    for (auto* marker = decoder_.marker_list; marker != nullptr; marker = marker->next) {
      if (marker->data_length > 6 && std::memcmp(marker->data, "Exif\0", 6) == 0) {
        header.exif = Bytes(marker->data, marker->data_length).subspan(6);
        break;
      }
    }
    if (clean() && !source_.ran_out && DescribeFrame(decoder_, frame_)) {
      header.frame = &frame_;
      header.scan_start = file.size() - source_.bytes_in_buffer;
    }
    return header;
  }

  Image Decode(const Box& box) override {
    const bool cmyk = decoder_.num_components == 4;
    decoder_.out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    decoder_.dct_method = JDCT_ISLOW;
    decoder_.do_block_smoothing = FALSE;  // Smoothing differs between releases of libjpeg-turbo.
    jpeg_start_decompress(&decoder_);
    if (source_.ran_out) Truncated();  // A progressive file has been read whole by now.

    // Chroma is interpolated from neighbouring samples, so a crop needs a margin for its edge to
    // match the whole image. A margin of eight also keeps the crop wide enough that libjpeg uses
    // the same interpolation as for the whole image.
    const int margin = decoder_.max_h_samp_factor > 1 ? 8 : 0;
    JDIMENSION left = std::max(box.left - margin, 0);
    JDIMENSION width =
        std::min<JDIMENSION>(box.left + box.width + margin, decoder_.output_width) - left;
    jpeg_crop_scanline(&decoder_, &left, &width);
    if (box.top > 0) jpeg_skip_scanlines(&decoder_, box.top);

    Image image = Image::Make({box.height, static_cast<int>(width)}, cmyk ? 4 : 3, *arena_);
    const std::span<JSAMPROW> rows = arena_->Make<JSAMPROW>(box.height);
    for (int y = 0; y < box.height; ++y) rows[y] = image.Row(y);
    for (size_t y = 0; y < rows.size();) {
      y += jpeg_read_scanlines(&decoder_, &rows[y], static_cast<JDIMENSION>(rows.size() - y));
    }
    if (!ends_properly_) ReadToTheEnd(image.row_bytes());
    // Arithmetic coding may leave out zeros before a marker, so libjpeg takes our end marker for
    // the true end of the data and gives no warning.
    if (decoder_.arith_code != 0 && source_.ran_out) Truncated();
    if (cmyk) {
      for (uint8_t* row : rows) CmykToRgb(row, width);
      image.channels = 3;
    }
    return image.Crop({0, box.left - static_cast<int>(left), box.height, box.width});
  }

  bool clean() const override { return errors_.num_warnings == 0; }

 private:
  struct Source : jpeg_source_mgr {
    bool ran_out;
  };

  // Reads the rest of the file, so that a truncated file fails whichever part of it the crop needs.
  void ReadToTheEnd(size_t row_bytes) {
    JSAMPROW row = arena_->Make<JSAMPLE>(row_bytes).data();
    while (decoder_.output_scanline < decoder_.output_height) {
      jpeg_read_scanlines(&decoder_, &row, 1);
    }
  }

  [[noreturn]] static void Truncated() { Fail<BadSample>("the JPEG is truncated"); }

  static bool RanOut(j_common_ptr decoder) {
    return static_cast<Source*>(reinterpret_cast<j_decompress_ptr>(decoder)->src)->ran_out;
  }

  static void OnError(j_common_ptr decoder) {
    if (RanOut(decoder)) Truncated();
    std::array<char, JMSG_LENGTH_MAX> text{};
    decoder->err->format_message(decoder, text.data());
    Fail<BadSample>("cannot decode the JPEG: {}", text.data());
  }

  // Like Pillow, this accepts what libjpeg can recover from, unless the file has ended early.
  static void OnWarning(j_common_ptr decoder, int level) {
    if (level >= 0) return;
    if (RanOut(decoder)) Truncated();
    ++decoder->err->num_warnings;
  }

  // Supplies an end marker, so that a file which lacks only that still decodes. If pixel data is
  // missing too, libjpeg warns and OnWarning throws.
  static boolean OnEndOfFile(j_decompress_ptr decoder) {
    auto& source = *static_cast<Source*>(decoder->src);
    if (source.ran_out) Truncated();
    source.ran_out = true;
    source.next_input_byte = kEndOfImage.data();
    source.bytes_in_buffer = kEndOfImage.size();
    return TRUE;
  }

  static void Skip(j_decompress_ptr decoder, long bytes) {  // NOLINT(google-runtime-int)
    if (bytes <= 0) return;
    if (static_cast<size_t>(bytes) > decoder->src->bytes_in_buffer) Truncated();
    decoder->src->next_input_byte += bytes;
    decoder->src->bytes_in_buffer -= bytes;
  }

  static void CheckScans(j_common_ptr decoder) {
    const Limit& limit = Limits::Get().jpeg_scans;
    const uint64_t scans = reinterpret_cast<j_decompress_ptr>(decoder)->input_scan_number;
    if (scans > limit.value()) {
      throw BadSample(limit.Refusal("the number of scans in the JPEG", scans));
    }
  }

  jpeg_decompress_struct decoder_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  Source source_{};
  jpeg::Frame frame_;
  Arena* arena_ = nullptr;
  bool ends_properly_ = false;
};

}  // namespace

std::unique_ptr<Codec> MakeJpegCodec() { return std::make_unique<JpegCodec>(); }

}  // namespace seedfeed
