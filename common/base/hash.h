#pragma once

#include <fmt/core.h>
#include <xxhash.h>

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace seedfeed {

static_assert(std::endian::native == std::endian::little, "hashes and layouts are little-endian");

// A chain of XXH3-64 hashes, each seeded with the one before, so that the cuts between the parts
// count as well as their bytes.
class Hash {
 public:
  Hash& Bytes(const void* data, size_t size) {
    value_ = XXH3_64bits_withSeed(data, size, value_);
    return *this;
  }
  Hash& Text(std::string_view text) { return Bytes(text.data(), text.size()); }
  Hash& Number(uint64_t number) { return Bytes(&number, sizeof number); }

  uint64_t value() const { return value_; }
  std::string hex() const { return fmt::format("{:016x}", value_); }

 private:
  uint64_t value_ = 0;
};

}  // namespace seedfeed
