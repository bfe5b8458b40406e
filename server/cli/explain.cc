#include <fmt/format.h>

#include "common/base/dtypes.h"
#include "common/base/text.h"
#include "server/cli/files.h"
#include "server/cli/replay.h"

namespace seedfeed {
namespace {

std::string ClassOf(const proto::Catalog& catalog, int64_t label) {
  std::string number = std::to_string(label);
  if (label < 0 || label >= catalog.classes_size()) return number;
  const std::string& name = catalog.classes(static_cast<int>(label));
  return name == number ? number : fmt::format("{} ({})", number, name);
}

// Formats a label, or the first values of an integer field. Returns an empty string for other
// fields.
std::string DescribeValue(const Replay& replay, const FieldSpec& field, const std::byte* value) {
  const size_t count = field.row_bytes / SizeOf(field.dtype);
  std::vector<std::string> parts;
  if (field.name == "label" && replay.dataset().blended()) {
    const auto* shares = reinterpret_cast<const float*>(value);
    for (size_t i = 0; i < count; ++i) {
      if (shares[i] == 0) continue;
      parts.push_back(fmt::format("{:.3f} of {}", shares[i],
                                  ClassOf(replay.catalog(), static_cast<int64_t>(i))));
    }
  } else if (IsInteger(field.dtype) && field.shape.size() < 2) {
    std::vector<int64_t> numbers(std::min<size_t>(count, 8));
    WidenIntegers(value, field.dtype, numbers.size(), numbers.data());
    for (const int64_t number : numbers) {
      parts.push_back(field.name == "label" ? ClassOf(replay.catalog(), number)
                                            : std::to_string(number));
    }
    if (count > numbers.size()) parts.emplace_back("...");
  }
  return parts.empty() ? "" : fmt::format("  {} {}", field.name, fmt::join(parts, ", "));
}

}  // namespace

void Explain(const ReplayFlags& flags) {
  const Replay replay(ReadJob(flags.job_file), flags);
  fmt::print("{}\n", replay.title());
  const std::vector<FieldSpec>& fields = replay.dataset().layout().fields();
  for (size_t row = 0; row < replay.rows().size(); ++row) {
    const Replay::Row& it = replay.rows()[row];
    std::string line = fmt::format("row {}  {}", row, replay.dataset().Name(it.index));
    for (size_t i = 0; it.made && i < fields.size(); ++i) {
      line += DescribeValue(replay, fields[i], replay.Value(i, row));
    }
    fmt::print("{}\n",
               OneLine(line + it.drawn + (it.remark.empty() ? "" : "  INVALID: " + it.remark)));
  }
}

}  // namespace seedfeed
