#pragma once

#include "server/codecs/jpeg/huffman.h"

namespace seedfeed::jpeg {

// Finds almost any symbol of a Huffman table with one load. Short codes are looked up by their
// first 10 bits. Long codes nearly always start with six ones, and are looked up by the next 10.
class SymbolTable {
 public:
  explicit SymbolTable(const HuffmanCode& code);

  // Returns the symbol that `window` starts with.
  [[gnu::always_inline]] Symbol Find(uint64_t window) const {
    const auto head = static_cast<uint32_t>(window >> (64 - HuffmanCode::kLongest));
    const Symbol symbol = symbols_[PlaceOf(head)];
    if (symbol.valid) [[likely]] {
      return symbol;
    }
    return code_.Decode(window);
  }

 private:
  static constexpr int kBits = 10;
  static constexpr int kDroppedBits = HuffmanCode::kLongest - kBits;
  static constexpr uint32_t kFirstLong = (1 << HuffmanCode::kLongest) - (1 << kBits);
  static constexpr uint32_t kShortPlaces = kFirstLong >> kDroppedBits;

  // `head` is the first 16 bits of a window.
  static constexpr uint32_t PlaceOf(uint32_t head) {
    return head < kFirstLong ? head >> kDroppedBits : head - kFirstLong + kShortPlaces;
  }

  HuffmanCode code_;
  std::array<Symbol, kShortPlaces + (1 << kBits)> symbols_;
};

}  // namespace seedfeed::jpeg
