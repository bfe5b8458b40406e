#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <optional>

#include "server/image/image.h"

namespace seedfeed::jpeg {

inline constexpr int kBlockValues = 64;
// A block has at most 64 symbols, each with a code of 16 bits and a value of 11.
inline constexpr size_t kMostBlockBytes = kBlockValues * (16 + 11) / 8;

// Returns the bits of `data` from `bit` on, the first in the highest place. At least 57 are valid.
[[gnu::always_inline]] inline uint64_t PeekBits(const uint8_t* data, uint64_t bit) {
  uint64_t word = 0;
  std::memcpy(&word, data + bit / 8, sizeof word);
  return __builtin_bswap64(word) << bit % 8;
}

// One symbol of a block: a code, followed by the bits of a coefficient's value.
struct Symbol {
  int bits() const { return code_bits + value_bits; }
  // Returns the value, given bits that start with this symbol.
  int Value(uint64_t window) const {
    // A value that starts with a zero is negative. That cannot be predicted, so there is no branch.
    const uint64_t rest = window << code_bits;
    const int negative = static_cast<int>(rest >> 63) - 1;
    return static_cast<int>(rest >> 1 >> (63 - value_bits)) + (negative & (1 - (1 << value_bits)));
  }

  uint8_t code_bits;
  uint8_t value_bits;
  // The number of coefficients that it covers, its own included. It is 0 for the end of a block.
  uint8_t advance;
  // False for bits that are no code, and for a symbol that an 8-bit sequential file cannot have.
  bool valid;
};

// One of a file's Huffman tables. It refers to the bytes that it was parsed from.
class HuffmanCode {
 public:
  enum Kind { kDc, kAc };
  static constexpr int kLongest = 16;

  // `bytes` starts with the number of codes of each length, and then their symbols, as in a DHT
  // segment. Returns nothing for a table that libjpeg would refuse.
  static std::optional<HuffmanCode> Parse(Bytes bytes, Kind kind);

  // Returns the symbol that `window` starts with. Lookup tables serve the common symbols faster.
  Symbol Decode(uint64_t window) const;

  // Calls `visit` with each symbol whose code has at most `bits` bits, in the order of the codes.
  template <typename Visit>
  void ForEachSymbol(int bits, Visit visit) const {
    const uint8_t* next = symbols_;
    for (int length = 1; length <= bits; ++length) {
      for (int i = 0; i < counts_[length - 1]; ++i) visit(Interpret(length, *next++));
    }
  }

 private:
  Symbol Interpret(int length, uint8_t byte) const {
    const auto code_bits = static_cast<uint8_t>(length);
    const auto size = static_cast<uint8_t>(byte & 15);
    if (kind_ == kDc) return {code_bits, size, 1, size <= 11};
    if (byte == 0) return {code_bits, 0, 0, true};
    return {code_bits, size, static_cast<uint8_t>(byte / 16 + 1),
            size == 0 ? byte == 0xF0 : size <= 10};
  }

  Kind kind_ = kDc;
  const uint8_t* counts_ = nullptr;
  const uint8_t* symbols_ = nullptr;
  // For each length: the first 16 bits that start with a longer code, and the place among the
  // symbols of that code.
  std::array<uint16_t, kLongest> limits_{};
  std::array<uint16_t, kLongest> ends_{};
};

}  // namespace seedfeed::jpeg
