#include "server/codecs/jpeg/frame.h"

#include <algorithm>

namespace seedfeed::jpeg {

uint16_t Frame::AddTable(Bytes table) {
  const void* found = memmem(tables.data(), table_bytes, table.data(), table.size());
  if (found != nullptr) return static_cast<const uint8_t*>(found) - tables.data();
  std::ranges::copy(table, &tables[table_bytes]);
  table_bytes += table.size();
  return table_bytes - table.size();
}

bool Frame::Supported() const {
  if (height == 0 || width == 0 || (count != 1 && count != 3) || table_bytes > tables.size()) {
    return false;
  }
  for (int c = 0; c < count; ++c) {
    const Component& it = components[c];
    if (it.across < 1 || it.across > 2 || it.down < 1 || it.down > 2 ||
        it.quantisation + 2 * kBlockValues > table_bytes || !ParseCode(c, HuffmanCode::kDc) ||
        !ParseCode(c, HuffmanCode::kAc)) {
      return false;
    }
  }
  const auto& [luma, blue, red] = components;
  if (count == 1) return luma.blocks() == 1;
  if (blue.across != red.across || blue.down != red.down || blue.across > luma.across ||
      blue.down > luma.down || mcu_blocks() > kMostMcuBlocks) {
    return false;
  }
  // libjpeg does not interpolate chroma that is only one or two samples wide.
  return halved_across() ? width > 4 : !halved_down();
}

Box Frame::McusFor(const Box& box) const {
  // Returns the first MCU and their number. Halved chroma is interpolated from its neighbours.
  const auto cover = [](int first, int length, bool halved, int whole, int mcu) {
    const int margin = halved ? 1 : 0;
    const int start = std::max(first - margin, 0) / mcu;
    return std::pair(start, DivideUp(std::min(first + length + margin, whole), mcu) - start);
  };
  const auto [top, down] = cover(box.top, box.height, halved_down(), height, mcu_size().height);
  const auto [left, across] = cover(box.left, box.width, halved_across(), width, mcu_size().width);
  return {top, left, down, across};
}

std::array<int16_t, kBlockValues> Frame::Quantisation(int component) const {
  std::array<int16_t, kBlockValues> steps;
  std::memcpy(steps.data(), &tables[components[component].quantisation], sizeof steps);
  return steps;
}

std::optional<HuffmanCode> Frame::ParseCode(int component, HuffmanCode::Kind kind) const {
  const uint16_t start = std::min(components[component].huffman[kind], table_bytes);
  return HuffmanCode::Parse(Bytes(tables).first(table_bytes).subspan(start), kind);
}

HuffmanCode Frame::Code(int component, HuffmanCode::Kind kind) const {
  return *ParseCode(component, kind);
}

int Frame::FirstWithCode(int component, HuffmanCode::Kind kind) const {
  int first = 0;
  while (components[first].huffman[kind] != components[component].huffman[kind]) ++first;
  return first;
}

}  // namespace seedfeed::jpeg
