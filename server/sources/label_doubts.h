// Recognises labels that are numbered as class names though they are probably not meant as names.
// That numbering is part of the stream, so it stays, and the user is warned.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace seedfeed {

struct SeenLabel {
  std::string_view text;
  uint64_t first_place;
  uint64_t rows = 0;
};

struct LabelDoubt {
  uint64_t place;
  std::string text;
};

// `labels` are the distinct labels in the order in which they first came, and `numbers` are the
// numbers that they were given.
std::optional<LabelDoubt> FindLabelDoubt(std::span<const SeenLabel> labels,
                                         std::span<const int64_t> numbers);

}  // namespace seedfeed
