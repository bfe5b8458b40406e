#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace seedfeed {

// A field of a JSON text: one scalar, a list of them, or a list of lists of equal length.
struct JsonField {
  struct Value {
    std::string text;  // It is empty for null.
    bool quoted;
  };

  std::vector<Value> values;
  int lists = 0;       // How deeply the values are nested in lists: 0, 1 or 2.
  uint64_t width = 0;  // The length of each inner list, if there are any.
};

// Returns the field at a path such as "meta.scores.0", or nothing if there is none. Throws
// BadSample if `json` is not JSON, and Error if the field has none of the forms above.
std::optional<JsonField> FindJsonField(std::string_view json, std::string_view path);

}  // namespace seedfeed
