// Reads and writes numbers in byte strings, at any alignment.
#pragma once

#include <cstring>
#include <span>
#include <string_view>

namespace seedfeed {

// Returns element `place` of an array that starts at `bytes`. The caller checks the bounds.
template <typename T>
T ElementAt(const char* bytes, uint64_t place) {
  T value;
  std::memcpy(&value, bytes + place * sizeof(T), sizeof(T));
  return value;
}

template <typename Values>
std::string_view BytesOfAll(const Values& values) {
  return {reinterpret_cast<const char*>(std::data(values)), std::span(values).size_bytes()};
}

template <typename T>
std::string_view BytesOfOne(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace seedfeed
