#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/hash.h"
#include "proto/control.pb.h"
#include "server/sources/label_doubts.h"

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

  // Returns the label's id. Throws if classes were given and `text` is not among them. `place`
  // says where the label stands, for Doubt.
  int64_t Add(std::string_view text, uint64_t place);

  // Adds the class names to `catalog` and `hash`. Returns each label's number, indexed by its id.
  std::vector<int64_t> Finish(proto::Catalog& catalog, Hash& hash) const;
  // Returns a warning if labels were numbered as names but look like something else. `numbers` is
  // what Finish returned.
  std::optional<LabelDoubt> Doubt(const std::vector<int64_t>& numbers) const;

 private:
  bool given_;
  std::map<std::string, int64_t, std::less<>> ids_;
  std::vector<SeenLabel> seen_;  // Indexed by id. It is empty if classes were given.
};

}  // namespace seedfeed
