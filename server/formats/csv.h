#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace seedfeed {

// Gives `on_row` each row that is not blank, until it returns false. Nothing is trimmed. An error,
// also one from `on_row`, names the line.
void ReadCsv(std::string_view text, char delimiter,
             const std::function<bool(std::span<const std::string>)>& on_row);

}  // namespace seedfeed
