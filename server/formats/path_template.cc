#include "server/formats/path_template.h"

#include "common/base/fail.h"
#include "common/base/text.h"

namespace seedfeed {

PathTemplate PathTemplate::OfColumn(std::string name) {
  PathTemplate whole;
  whole.slots_.push_back({"", std::move(name)});
  return whole;
}

PathTemplate PathTemplate::Parse(std::string_view text) {
  PathTemplate parsed;
  for (std::string_view rest = text; !rest.empty();) {
    const bool brace = rest[0] == '{' || rest[0] == '}';
    if (!brace || rest.starts_with("{{") || rest.starts_with("}}")) {
      parsed.after_ += rest[0];
      rest.remove_prefix(brace ? 2 : 1);
      continue;
    }
    const size_t end = rest.find('}');
    if (end == 0 || end == rest.npos) Fail("the template '{}' has a brace with no partner", text);
    const std::string_view inside = rest.substr(1, end - 1);
    const size_t colon = inside.rfind(':');
    Slot slot{std::exchange(parsed.after_, ""), std::string(inside.substr(0, colon))};
    if (colon != inside.npos) {
      std::string_view format = inside.substr(colon + 1);
      if (format.ends_with('d')) format.remove_suffix(1);
      const std::optional<uint8_t> width = NumberIn<uint8_t>(format);
      if (!width || !format.starts_with('0')) {
        Fail("the template '{}' can only pad with zeros, as in {{{}:06}}", text, slot.name);
      }
      slot.width = *width;
    }
    parsed.slots_.push_back(std::move(slot));
    rest.remove_prefix(end + 1);
  }
  return parsed;
}

std::vector<std::string> PathTemplate::names() const {
  std::vector<std::string> names;
  names.reserve(slots_.size());
  for (const Slot& slot : slots_) names.push_back(slot.name);
  return names;
}

std::string PathTemplate::Fill(std::span<const std::string_view> cells) const {
  std::string path;
  for (size_t i = 0; i < slots_.size(); ++i) {
    path += slots_[i].before;
    path.append(slots_[i].width - std::min(slots_[i].width, cells[i].size()), '0') += cells[i];
  }
  return path + after_;
}

}  // namespace seedfeed
