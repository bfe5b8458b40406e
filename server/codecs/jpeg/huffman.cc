#include "server/codecs/jpeg/huffman.h"

#include <algorithm>

namespace seedfeed::jpeg {

std::optional<HuffmanCode> HuffmanCode::Parse(Bytes bytes, Kind kind) {
  if (bytes.size() < kLongest) return std::nullopt;
  HuffmanCode code;
  code.kind_ = kind;
  code.counts_ = bytes.data();
  code.symbols_ = bytes.data() + kLongest;
  uint32_t limit = 0;
  uint32_t count = 0;
  for (int length = 1; length <= kLongest; ++length) {
    limit += bytes[length - 1] << (kLongest - length);
    count += bytes[length - 1];
    code.limits_[length - 1] = static_cast<uint16_t>(limit);
    code.ends_[length - 1] = static_cast<uint16_t>(count);
  }
  // No code may be all ones, so the codes never fill their space.
  if (limit > UINT16_MAX || count > 256 || count > bytes.size() - kLongest) return std::nullopt;
  const auto too_wide = [](uint8_t size) { return size > 15; };
  if (kind == kDc && std::ranges::any_of(bytes.subspan(kLongest, count), too_wide)) {
    return std::nullopt;
  }
  return code;
}

Symbol HuffmanCode::Decode(uint64_t window) const {
  const auto head = static_cast<uint16_t>(window >> (64 - kLongest));
  const auto shorter = std::ranges::upper_bound(limits_, head) - limits_.begin();
  if (shorter == kLongest) return {kLongest, 0, 0, false};
  const int length = static_cast<int>(shorter) + 1;
  const int from_last = (limits_[shorter] - 1 - head) >> (kLongest - length);
  return Interpret(length, symbols_[ends_[shorter] - 1 - from_last]);
}

}  // namespace seedfeed::jpeg
