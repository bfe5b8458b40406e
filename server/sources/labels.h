#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/hash.h"
#include "proto/control.pb.h"

namespace seedfeed {

// Gives numbers to labels that are stored as text. If `classes` is given, a label's number is its
// place in that list. Otherwise, if every label is a plainly written integer, each keeps its value.
// Otherwise the labels are numbered in the order of their bytes.
//
// The numbers are known only when all labels have been seen, so until then each label has an id. If
// `classes` is given, the id is already the number.
class Labels {
 public:
  explicit Labels(const google::protobuf::RepeatedPtrField<std::string>& classes);

  // Returns the label's id, or nothing if the label has been neither given nor added.
  std::optional<int64_t> Find(std::string_view text) const;

  // Returns the label's id. Throws if classes were given and `text` is not among them.
  int64_t Add(std::string_view text);

  // Adds the class names to `catalog` and `hash`. Returns each label's number, indexed by its id.
  std::vector<int64_t> Finish(proto::Catalog& catalog, Hash& hash) const;

 private:
  bool given_;
  std::map<std::string, int64_t, std::less<>> ids_;
};

}  // namespace seedfeed
