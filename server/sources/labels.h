#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/hash.h"
#include "proto/control.pb.h"

namespace seedfeed {

// Numbers labels that are stored as text: by their place in `classes` if that is given, else as
// they are if all are whole numbers written plainly, else in the order of their bytes.
class Labels {
 public:
  explicit Labels(const google::protobuf::RepeatedPtrField<std::string>& classes);

  // Returns the label's id, or nothing if the label has been neither given nor added.
  std::optional<int64_t> Find(std::string_view text) const;

  // A stand-in for the label's number. Throws if `text` is not among the classes given.
  int64_t Add(std::string_view text);

  // Lists the classes in `catalog` and `hash`, and returns the number for each stand-in.
  std::vector<int64_t> Finish(proto::Catalog& catalog, Hash& hash) const;

 private:
  bool given_;
  std::map<std::string, int64_t, std::less<>> ids_;
};

}  // namespace seedfeed
