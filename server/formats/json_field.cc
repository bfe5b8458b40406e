#include "server/formats/json_field.h"

#include <rapidjson/memorystream.h>

#include <algorithm>
#include <span>

#include "common/base/text.h"
#include "server/formats/json_reader.h"

namespace seedfeed {
namespace {

class FieldFinder {
 public:
  explicit FieldFinder(std::string_view path) : path_(Split(path, '.')) {}

  void Name(std::string_view key) { levels_.back().key = key; }

  void Open(bool array) {
    if (BeginValue()) {
      const size_t lists = levels_.size() - path_.size() + 1;
      if (!array || lists > 2) misshapen_ = true;
      found_->lists = std::max(found_->lists, static_cast<int>(lists));
    }
    levels_.push_back({array});
  }

  void Close() {
    if (levels_.size() == path_.size() + 2 && OnPath()) {
      if (inner_lists_++ > 0 && levels_.back().items != found_->width) misshapen_ = true;
      found_->width = levels_.back().items;
    }
    levels_.pop_back();
  }

  void Take(JsonScalar value) {
    if (!BeginValue()) return;
    found_->values.push_back({std::string(value.text), value.type == JsonScalar::kText});
  }

  std::optional<JsonField> Finish() {
    const bool mixed =
        found_ && found_->lists == 2 && found_->values.size() != inner_lists_ * found_->width;
    if (misshapen_ || mixed) {
      Fail("it must be a text, a number, a list of numbers, or a list of equally long lists");
    }
    return std::move(found_);
  }

 private:
  struct Level {
    bool array;
    uint64_t items = 0;
    std::string key = {};  // That of the member being read, or the number of the item.
  };

  bool OnPath() const {
    return levels_.size() >= path_.size() &&
           std::ranges::equal(path_, std::span(levels_).first(path_.size()), {}, {}, &Level::key);
  }

  // Returns whether the value that now begins is the field or lies within it.
  bool BeginValue() {
    if (!levels_.empty() && levels_.back().array)
      levels_.back().key = std::to_string(levels_.back().items++);
    if (!OnPath()) return false;
    if (levels_.size() == path_.size()) {  // As in Python, the last of two equal keys counts.
      found_.emplace();
      inner_lists_ = 0;
      misshapen_ = false;
    }
    return true;
  }

  std::vector<std::string> path_;
  std::vector<Level> levels_;
  std::optional<JsonField> found_;
  uint64_t inner_lists_ = 0;
  bool misshapen_ = false;
};

}  // namespace

std::optional<JsonField> FindJsonField(std::string_view json, std::string_view path) {
  FieldFinder finder(path);
  try {
    const std::string text = DecodeText(json);
    rapidjson::MemoryStream stream(text.data(), text.size());
    ReadJson<rapidjson::UTF8<>>(stream, finder);
  } catch (const Error& error) {
    throw BadSample(error.what());
  }
  return finder.Finish();
}

}  // namespace seedfeed
