#include "seedfeed/batch.h"

#include "common/base/fail.h"

namespace seedfeed {

void Field::Require(std::string_view kind, std::size_t bits) const {
  const std::string wanted = std::string(kind) + (kind == "bool" ? "" : std::to_string(bits));
  if (wanted != NameOf(dtype_)) Fail("field '{}' holds {}, not {}", name_, NameOf(dtype_), wanted);
}

const Field& Batch::operator[](std::string_view name) const {
  std::string names;
  for (const Field& field : fields_) {
    if (field.name() == name) return field;
  }
  for (const Field& field : fields_) names += " '" + field.name() + "'";
  Fail("the batch has no field '{}'; it has{}", name, names);
}

}  // namespace seedfeed
