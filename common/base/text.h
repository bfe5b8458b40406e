#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace seedfeed {

// For a terminal: a file's name cannot break the line or send an escape sequence.
inline std::string OneLine(std::string_view text) {
  std::string line;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    line += byte < 0x20 || byte == 0x7F ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return line;
}

}  // namespace seedfeed
