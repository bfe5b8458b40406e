#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/formats/json_field.h"
#include "server/sources/columns.h"

namespace seedfeed {

// Returns whether the column says where each sample's mask is. It does if its name is "mask",
// unless it has a type or is a list.
inline bool IsMaskColumn(const proto::Column& spec) {
  return spec.name() == "mask" && !spec.has_dtype() && !spec.list() && spec.from_size() == 1;
}

// Collects a column's cells, which a manifest or a shard has as text, and then finds their type.
class ColumnParser {
 public:
  // Throws if the column's description is invalid.
  explicit ColumnParser(const proto::Column& spec);

  // These add to the current row. An empty cell is a missing value.
  void AddCell(std::string_view text, bool quoted = false);
  void AddField(const JsonField& field);
  void EndRow();

  // `name_row` says where a row stands, as in "line 7". Throws if a cell does not suit the type.
  NewColumn Finish(const std::function<std::string(uint64_t)>& name_row,
                   std::vector<std::string>& warnings);

 private:
  std::string ChooseType();
  template <typename Number>
  void ParseNumbers(NewColumn& column);
  uint64_t RowOf(uint64_t cell) const;
  [[noreturn]] void FailAt(uint64_t cell, std::string_view complaint) const;

  const proto::Column& spec_;
  NewColumn cells_;                 // Each of its rows is one cell.
  std::vector<uint64_t> row_ends_;  // These count cells.
  bool quoted_ = false;             // Whether JSON had any of the cells as a text.
  int lists_;                       // The number of a row's axes.
  uint64_t width_ = 0;              // The second of two axes.
  std::optional<uint64_t> first_missing_;
  std::function<std::string(uint64_t)> name_row_;
};

}  // namespace seedfeed
