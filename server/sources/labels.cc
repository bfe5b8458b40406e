#include "server/sources/labels.h"

#include <algorithm>
#include <charconv>

#include "common/base/fail.h"

namespace seedfeed {

Labels::Labels(const google::protobuf::RepeatedPtrField<std::string>& classes)
    : given_(!classes.empty()) {
  for (const std::string& name : classes) {
    if (!ids_.emplace(name, ids_.size()).second) Fail("classes has '{}' twice", name);
  }
}

std::optional<int64_t> Labels::Find(std::string_view text) const {
  const auto found = ids_.find(text);
  return found != ids_.end() ? std::optional(found->second) : std::nullopt;
}

int64_t Labels::Add(std::string_view text, uint64_t place) {
  std::optional<int64_t> id = Find(text);
  if (given_) {
    if (!id) Fail("the label '{}' is not in classes", text);
    return *id;
  }
  if (!id) {
    const auto added = ids_.emplace(text, ids_.size()).first;
    seen_.push_back({added->first, place});
    id = added->second;
  }
  ++seen_[*id].rows;
  return *id;
}

std::optional<LabelDoubt> Labels::Doubt(const std::vector<int64_t>& numbers) const {
  return FindLabelDoubt(seen_, numbers);
}

std::vector<int64_t> Labels::Finish(proto::Catalog& catalog, Hash& hash) const {
  std::vector<int64_t> numbers(ids_.size());
  const bool integers = !given_ && std::ranges::all_of(ids_, [&](const auto& entry) {
    int64_t& number = numbers[entry.second];
    std::from_chars(entry.first.data(), entry.first.data() + entry.first.size(), number);
    return std::to_string(number) == entry.first;
  });
  const auto whole_with_point = [](const auto& entry) {
    const std::string& text = entry.first;
    return text.ends_with(".0") && text.find_first_not_of("-0123456789") == text.size() - 2;
  };
  // pandas writes integers as 2.0 if their column once had a missing value. Numbering those as text
  // would put 10.0 before 2.0, so they are refused.
  if (!given_ && !integers && std::ranges::all_of(ids_, whole_with_point)) {
    Fail("labels such as '{}' may be numbers or names; write them as integers, or list the classes",
         ids_.begin()->first);
  }
  std::vector<std::string> classes;
  if (integers) {
    // Labels above this are probably identifiers, so no list of class names is made for them.
    constexpr int64_t kMostClasses = 1 << 20;
    const int64_t highest = numbers.empty() ? -1 : std::ranges::max(numbers);
    for (int64_t i = 0; i <= highest && highest < kMostClasses; ++i) {
      classes.push_back(std::to_string(i));
    }
  } else {
    classes.resize(ids_.size());
    int64_t place = 0;
    for (const auto& [text, id] : ids_) {
      numbers[id] = given_ ? id : place++;
      classes[numbers[id]] = text;
    }
  }
  for (std::string& name : classes) {
    hash.Text(name);
    catalog.add_classes(std::move(name));
  }
  return numbers;
}

}  // namespace seedfeed
