#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace seedfeed {

// Calls `on_row` with the cells of each row that is not blank, until it returns false. Cells are
// not trimmed. Any error, including one from `on_row`, is thrown with the line's number.
void ReadCsv(std::string_view text, char delimiter,
             const std::function<bool(std::span<const std::string>, uint64_t line)>& on_row);

}  // namespace seedfeed
