#include "server/sources/columns.h"

#include <algorithm>

#include "common/base/dtypes.h"
#include "common/base/fail.h"

namespace seedfeed {
namespace {

// Returns the size of a row, or of one entry along its first axis if that varies.
uint64_t UnitBytes(const proto::Field& field) {
  Fields unit;
  *unit.Add() = field;
  if (field.shape_size() > 0 && field.shape(0) == kVaries) unit[0].set_shape(0, 1);
  const FieldSpec spec = BatchLayout(unit).fields()[0];
  if (spec.ragged) Fail("only the first extent of a row may vary");
  return spec.row_bytes;
}

void CheckGiven(const NewColumn& column) {
  const auto [data, ends] = column.bytes();
  const uint64_t unit = UnitBytes(column.field);
  if (unit == 0) Fail("its rows have no values");
  const bool varies = !column.field.shape().empty() && column.field.shape(0) == kVaries;
  const auto whole = [unit](uint64_t end) { return end % unit == 0; };
  if (!whole(data.size()) || !std::ranges::all_of(ends, whole) || !std::ranges::is_sorted(ends) ||
      (varies ? (ends.empty() ? 0 : ends.back()) != data.size() : !ends.empty())) {
    Fail("its {} bytes and {} ends do not make rows of {}", data.size(), ends.size(),
         DescribeType(column.field));
  }
}

// Returns whether there are several float32 boxes, and all look like shares of their image's sides.
bool AreAllFractions(std::string_view boxes) {
  for (size_t at = 0; at + sizeof(float) <= boxes.size(); at += sizeof(float)) {
    if (RealAt(&boxes[at], DType::kFloat32) > 1) return false;
  }
  return boxes.size() > 4 * sizeof(float);
}

}  // namespace

NewColumn NewColumn::Given(const proto::Values& values, const std::string& name, Scanner& scanner) {
  return Within(fmt::format("the column '{}'", name), [&] {
    NewColumn column;
    if (values.dtype() == "text" || values.dtype() == "bytes") {
      column.field = MakeField(name, DType::kUint8, {kVaries},
                               values.dtype() == "text" ? proto::Field::TEXT : proto::Field::BYTES);
    } else if (const std::optional<DType> dtype = DTypeNamed(values.dtype())) {
      column.field = MakeField(name, *dtype, {values.shape().begin(), values.shape().end()});
    } else {
      Fail("its dtype must be text, bytes or a type of NumPy's, not '{}'", values.dtype());
    }
    if (!scanner.given.empty()) {
      column.lent = scanner.given.front();
      scanner.given = scanner.given.subspan(1);
    } else if (values.texts().empty()) {
      column.lent = {values.data(),
                     {values.ends().data(), static_cast<size_t>(values.ends_size())}};
    } else if (values.has_data() || column.field.kind() != proto::Field::TEXT) {
      Fail("it has texts, so it can have no data and no other dtype");
    }
    for (const std::string& text : values.texts()) column.Add(text);
    CheckGiven(column);
    return column;
  });
}

uint64_t NewColumn::rows() const {
  const auto [data, ends] = bytes();
  return ends.empty() && !data.empty() ? data.size() / UnitBytes(field) : ends.size();
}

std::string_view NewColumn::Row(uint64_t row) const {
  const auto [data, ends] = bytes();
  const uint64_t begin = row == 0 ? 0 : ends[row - 1];
  return data.substr(begin, ends[row] - begin);
}

void FindBoxes(std::vector<NewColumn>& columns) {
  const auto boxes =
      std::ranges::find(columns, "boxes", [](const NewColumn& it) { return it.field.name(); });
  if (boxes == columns.end()) return;
  // Returns the number of a column's entries up to each row's end.
  const auto count = [](const NewColumn& column, bool is_one_entry) {
    proto::Field entry = column.field;
    const uint64_t each = is_one_entry ? 1 : entry.shape(0);
    if (!is_one_entry) entry.set_shape(0, 1);
    const uint64_t unit = UnitBytes(entry);
    const std::span<const uint64_t> ends = column.bytes().ends;
    std::vector<uint64_t> counts(column.rows());
    for (size_t i = 0; i < counts.size(); ++i)
      counts[i] = ends.empty() ? (i + 1) * each : ends[i] / unit;
    return counts;
  };
  const auto make_ragged = [](NewColumn& column, proto::Field::Kind kind,
                              std::vector<uint64_t> counts) {
    column.field.set_shape(0, kVaries);
    column.field.set_kind(kind);
    const uint64_t unit = UnitBytes(column.field);
    for (uint64_t& end : counts) end *= unit;
    column.own_ends = std::move(counts);
    if (column.lent) column.lent->ends = column.own_ends;
  };
  proto::Field& field = boxes->field;
  const int axes = field.shape_size();
  if (DType{field.dtype()} != DType::kFloat32 || axes < 1 || axes > 2 ||
      field.shape(axes - 1) != 4) {
    Fail("each row of 'boxes' must be float32 boxes of four numbers (x1, y1, x2, y2), not {}",
         DescribeType(field));
  }
  const std::vector<uint64_t> counts = count(*boxes, axes == 1);
  if (axes == 1) field.add_shape(4);
  make_ragged(*boxes, proto::Field::BOXES, counts);
  for (NewColumn& column : columns) {
    const std::string& name = column.field.name();
    const bool labels = name == "label" || name == "labels";
    if (column.field.kind() != proto::Field::ARRAY || column.field.shape().empty() ||
        (!labels && axes == 1) || column.rows() != counts.size()) {
      continue;
    }
    const std::vector<uint64_t> own = count(column, false);
    if (own == counts) {
      make_ragged(column, proto::Field::PER_BOX, own);
    } else if (labels) {
      Fail("row {} has another number of entries in '{}' than in 'boxes'",
           std::ranges::mismatch(own, counts).in1 - own.begin(), name);
    }
  }
}

void AddColumn(const NewColumn& column, Hash& hash, Summarizer& summary, proto::Catalog& catalog,
               Scanner& scanner) {
  proto::Field field = column.field;
  if (field.name().empty()) Fail("every column needs a name");
  if (std::ranges::count(catalog.fields(), field.name(), &proto::Field::name) > 0) {
    Fail("the source has a field '{}' already; give the column another name", field.name());
  }
  if (field.kind() == proto::Field::BOXES && AreAllFractions(column.bytes().data)) {
    scanner.warnings.emplace_back(
        "no coordinate in 'boxes' is over 1, but boxes must be in pixels");
  }
  if (field.store() != proto::Field::ROW) {
    if (column.rows() != catalog.samples()) {
      Fail("the column '{}' has {} rows, but the source has {} samples", field.name(),
           column.rows(), catalog.samples());
    }
    const auto [data, ends] = column.bytes();
    scanner.index.Add(ends, data);
    hash.Text(field.name());
    if (!summary.labels) summary.labels.emplace();
    summary.labels->Text(field.name());
  }
  // The rows of a field that is stored in files say where it is, which is no part of the
  // fingerprint.
  if (field.store() == proto::Field::COLUMN) {
    const auto [data, ends] = column.bytes();
    const uint64_t values =
        Hash().Text(DescribeType(field)).Text(data).Bytes(ends.data(), ends.size_bytes()).value();
    hash.Number(values);
    summary.labels->Number(values);
    if (!ends.empty()) field.set_likely_bytes(data.size() / ends.size());
  }
  *catalog.add_fields() = std::move(field);
}

std::string_view StoredColumn::Row(uint64_t item) const {
  if (table_.size() > 0) return table_.Text(item);
  if (item >= rows_) FailDamagedIndex();
  const uint64_t bytes = table_.all_text().size() / rows_;
  return table_.all_text().substr(item * bytes, bytes);
}

}  // namespace seedfeed
