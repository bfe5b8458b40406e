#include "server/codecs/jpeg_frame.h"

#include <algorithm>
#include <cstdio>  // jpeglib.h needs FILE.
#include <numeric>

// clang-format off
#include <jpeglib.h>
// clang-format on

namespace seedfeed {
namespace {

// Returns a table by its number, which the file chose, or null if there is none.
template <typename Table>
const Table* TableNumbered(std::span<Table* const, 4> tables, int number) {
  return number >= 0 && number < std::ssize(tables) ? tables[number] : nullptr;
}

uint16_t AddQuantisation(const JQUANT_TBL& table, jpeg::Frame& frame) {
  std::array<uint16_t, jpeg::kBlockValues> steps;
  for (size_t k = 0; k < steps.size(); ++k) steps[k] = table.quantval[jpeg::kZigzag[k]];
  return frame.AddTable({reinterpret_cast<const uint8_t*>(steps.data()), sizeof steps});
}

uint16_t AddHuffman(const JHUFF_TBL& table, jpeg::Frame& frame) {
  std::array<uint8_t, jpeg::HuffmanCode::kLongest + sizeof table.huffval> bytes;
  const Bytes counts = Bytes(table.bits).subspan(1);
  std::ranges::copy(table.huffval, std::ranges::copy(counts, bytes.begin()).out);
  // libjpeg has refused any table of more than 256 symbols.
  return frame.AddTable(
      Bytes(bytes).first(std::reduce(counts.begin(), counts.end(), counts.size())));
}

bool HasOneSequentialScan(const jpeg_decompress_struct& header) {
  return header.progressive_mode == 0 && header.arith_code == 0 && header.data_precision == 8 &&
         header.comps_in_scan == header.num_components && header.Ss == 0 &&
         header.Se == jpeg::kBlockValues - 1 && header.Ah == 0 && header.Al == 0;
}

}  // namespace

bool DescribeFrame(const jpeg_decompress_struct& header, jpeg::Frame& frame) {
  const bool grey = header.jpeg_color_space == JCS_GRAYSCALE;
  if (!HasOneSequentialScan(header) || !(grey || header.jpeg_color_space == JCS_YCbCr))
    return false;
  frame = {};
  frame.height = header.image_height;
  frame.width = header.image_width;
  frame.restart_interval = header.restart_interval;
  frame.count = header.num_components;
  for (int c = 0; c < frame.count; ++c) {
    const jpeg_component_info& given = header.comp_info[c];
    const auto* steps = TableNumbered(std::span(header.quant_tbl_ptrs), given.quant_tbl_no);
    const auto* dc = TableNumbered(std::span(header.dc_huff_tbl_ptrs), given.dc_tbl_no);
    const auto* ac = TableNumbered(std::span(header.ac_huff_tbl_ptrs), given.ac_tbl_no);
    if (header.cur_comp_info[c] != &given || !steps || !dc || !ac) return false;
    // A scan of one component has one block in each MCU, whatever its sampling factors are.
    frame.components[c] = {static_cast<uint8_t>(grey ? 1 : given.h_samp_factor),
                           static_cast<uint8_t>(grey ? 1 : given.v_samp_factor),
                           AddQuantisation(*steps, frame),
                           {AddHuffman(*dc, frame), AddHuffman(*ac, frame)}};
  }
  return frame.Supported();
}

}  // namespace seedfeed
