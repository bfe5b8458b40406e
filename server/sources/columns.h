// A column holds one field's values for all samples, as a table of the index.
#pragma once

#include <string>
#include <vector>

#include "server/sources/source.h"
#include "server/sources/summary.h"

namespace seedfeed {

// A column that a scan is about to add. It holds its values, or refers to values that outlive it.
struct NewColumn {
  // Reads a column that the job, or the scan's caller, holds.
  static NewColumn Given(const proto::Values& values, const std::string& name, Scanner& scanner);

  // Adds a row to a column that holds its values.
  void Add(std::string_view row) {
    own_data += row;
    own_ends.push_back(own_data.size());
  }
  ColumnBytes bytes() const { return lent.value_or(ColumnBytes{own_data, own_ends}); }
  uint64_t rows() const;
  std::string_view Row(uint64_t row) const;

  proto::Field field;
  std::string own_data = {};
  std::vector<uint64_t> own_ends = {};
  std::optional<ColumnBytes> lent = {};
};

// Gives a column named "boxes", and those that have an entry for each box, their kinds. Throws if
// the boxes are not rows of four numbers, or the labels do not match them.
void FindBoxes(std::vector<NewColumn>& columns);

// Adds a column's field to the catalog, and its values to the index and the fingerprint. A field
// that is stored in the image's row has no values here. Throws if the catalog has its name already,
// or if it has other than the catalog's number of samples.
void AddColumn(const NewColumn& column, Hash& hash, Summarizer& summary, proto::Catalog& catalog,
               Scanner& scanner);

// Reads a column from the index.
class StoredColumn {
 public:
  StoredColumn() = default;
  StoredColumn(IndexReader& index, uint64_t rows) : table_(index.Next<NoRow>()), rows_(rows) {}

  std::string_view Row(uint64_t item) const;

 private:
  Table<NoRow> table_;  // If all rows have one size, it has no entries, but only their bytes.
  uint64_t rows_ = 0;
};

}  // namespace seedfeed
