#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "server/codecs/jpeg/huffman.h"

namespace seedfeed::jpeg {

// The place in an 8×8 block, row by row, of each coefficient in the order of the file.
inline constexpr std::array<uint8_t, kBlockValues> kZigzag = [] {
  std::array<uint8_t, kBlockValues> places{};
  for (int diagonal = 0, next = 0; diagonal < 15; ++diagonal) {
    for (int i = 0; i <= diagonal; ++i) {
      const int row = diagonal % 2 == 1 ? i : diagonal - i;
      if (row < 8 && diagonal - row < 8) places[next++] = row * 8 + diagonal - row;
    }
  }
  return places;
}();

inline constexpr int kMostComponents = 3;
inline constexpr int kMostMcuBlocks = 10;

constexpr int DivideUp(int value, int divisor) { return (value + divisor - 1) / divisor; }

// What the header says of a sequential Huffman JPEG that is grey or YCbCr, and has one scan. An MCU
// is the rectangle of pixels whose blocks, of all components, are stored together.
//
// The struct has no pointers, because a seek table stores its bytes.
struct Frame {
  struct Component {
    // The component's blocks in one MCU.
    uint8_t across;
    uint8_t down;
    // Where its tables start in `tables`: 64 uint16 in the order of the file, and two Huffman
    // tables.
    uint16_t quantisation;
    std::array<uint16_t, 2> huffman;

    int blocks() const { return across * down; }
  };

  // Appends a table, unless an equal one is there, and returns where it starts.
  uint16_t AddTable(Bytes table);

  // Returns whether Seedfeed's own decoder takes this frame. No other method may be called if not.
  bool Supported() const;

  Size size() const { return {height, width}; }
  Size mcu_size() const { return {8 * components[0].down, 8 * components[0].across}; }
  // Returns the image's size counted in MCUs.
  Size mcus() const {
    return {DivideUp(height, mcu_size().height), DivideUp(width, mcu_size().width)};
  }
  int mcu_blocks() const { return components[0].blocks() + (count - 1) * components[1].blocks(); }
  // These say whether chroma has half as many samples as luma on that axis.
  bool halved_across() const { return count > 1 && components[0].across > components[1].across; }
  bool halved_down() const { return count > 1 && components[0].down > components[1].down; }

  // Returns the MCUs that the pixels of `box` are made from.
  Box McusFor(const Box& box) const;

  std::array<int16_t, kBlockValues> Quantisation(int component) const;
  HuffmanCode Code(int component, HuffmanCode::Kind kind) const;
  // Returns the first component that has the same Huffman table as this one.
  int FirstWithCode(int component, HuffmanCode::Kind kind) const;

  uint16_t height = 0;
  uint16_t width = 0;
  uint16_t restart_interval = 0;  // In MCUs. It is 0 if the file has no restart markers.
  uint8_t count = 0;              // The number of components.
  uint8_t orientation = 0;        // The EXIF tag, which the decoder only carries.
  std::array<Component, kMostComponents> components{};
  uint16_t table_bytes = 0;
  std::array<uint8_t, kMostComponents*(2 * kBlockValues + 2 * (16 + 256))> tables;

 private:
  std::optional<HuffmanCode> ParseCode(int component, HuffmanCode::Kind kind) const;
};

}  // namespace seedfeed::jpeg
