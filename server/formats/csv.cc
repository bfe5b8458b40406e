#include "server/formats/csv.h"

#include <csv.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "common/base/fail.h"
#include "common/base/text.h"

namespace seedfeed {

void ReadCsv(std::string_view text, char delimiter,
             const std::function<bool(std::span<const std::string>, uint64_t)>& on_row) {
  struct Row {
    std::vector<std::string> cells;
    bool ended = false;
  } row;
  const auto end_cell = [](void* cell, size_t bytes, void* to) {
    static_cast<Row*>(to)->cells.emplace_back(std::string_view(static_cast<char*>(cell), bytes));
  };
  const auto end_row = [](int /*terminator*/, void* to) { static_cast<Row*>(to)->ended = true; };
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, delimiter);
  csv_set_space_func(&parser, [](unsigned char /*byte*/) { return 0; });
  csv_set_blk_size(&parser, 1 << 16);

  // The text is parsed a line at a time, because libcsv does not count lines.
  for (uint64_t line = 1, first_line = 1; !text.empty(); ++line) {
    size_t bytes = std::min(text.find_first_of("\r\n"), text.size() - 1) + 1;
    if (text.substr(bytes - 1).starts_with("\r\n")) ++bytes;
    const bool parsed = csv_parse(&parser, text.data(), bytes, end_cell, end_row, &row) == bytes;
    text.remove_prefix(bytes);
    if (!parsed || (text.empty() && csv_fini(&parser, end_cell, end_row, &row) != 0)) {
      Fail("line {}: a quotation mark is out of place; quote the whole cell and double those in it",
           first_line);
    }
    if (!std::exchange(row.ended, false)) continue;
    try {
      if (!std::ranges::all_of(row.cells,
                               [](const std::string& cell) { return Trimmed(cell).empty(); }) &&
          !on_row(row.cells, first_line)) {
        return;
      }
    } catch (const Error& error) {
      Fail("line {}: {}", first_line, error.what());
    }
    row.cells.clear();
    first_line = line + 1;
  }
}

}  // namespace seedfeed
