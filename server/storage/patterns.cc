#include "server/storage/patterns.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <memory>
#include <optional>

#include "common/base/fail.h"
#include "common/base/text.h"

namespace seedfeed {
namespace {

std::optional<uint32_t> WholeNumber(std::string_view text) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Expands the text within one pair of braces. A range is cut short after `most` + 1 results.
std::vector<std::string> Alternatives(std::string_view inner, size_t most) {
  std::vector<std::string> all;
  if (const size_t dots = inner.find(".."); dots != std::string_view::npos) {
    const std::optional<int64_t> first = WholeNumber(inner.substr(0, dots));
    const std::optional<int64_t> last = WholeNumber(inner.substr(dots + 2));
    const auto padded_width = [](std::string_view end) {
      return end.starts_with('0') ? end.size() : 0;
    };
    const size_t width =
        std::max(padded_width(inner.substr(0, dots)), padded_width(inner.substr(dots + 2)));
    for (int64_t i = first.value_or(0); first && last && all.size() <= most;) {
      all.push_back(fmt::format("{:0{}}", i, std::max<size_t>(width, 1)));
      if (i == *last) break;
      i += i < *last ? 1 : -1;
    }
  }
  if (all.empty()) all = Split(inner, ',');
  if (all.size() == 1 && all[0] == inner) all[0] = fmt::format("{{{}}}", inner);
  return all;
}

void AddMatches(const std::string& folder, const std::string& pattern,
                std::vector<std::string>& files) {
  if (access((folder + pattern).c_str(), F_OK) == 0) return files.push_back(folder + pattern);
  std::string escaped;
  for (const char c : folder) {
    if (std::string_view("*?[\\").find(c) != std::string_view::npos) escaped += '\\';
    escaped += c;
  }
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob((escaped + pattern).c_str(), GLOB_NOSORT, nullptr, &found) != 0) {
    Fail("there is no file {}{}", folder, pattern);
  }
  const auto first = files.insert(files.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::sort(first, files.end());
}

}  // namespace

std::vector<std::string> ExpandBraces(std::string_view pattern, size_t most) {
  if (pattern.size() > PATH_MAX) Fail("a pattern may have {} bytes", PATH_MAX);
  std::vector<std::string> all{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const size_t close = rest.find('}');
    const size_t open = close == std::string_view::npos ? close : rest.rfind('{', close);
    const size_t end = std::min(close, rest.size() - 1) + 1;
    const std::string_view before = rest.substr(0, std::min(open, end));
    std::vector<std::string> choices{""};
    if (open < end) choices = Alternatives(rest.substr(open + 1, close - open - 1), most);
    if (all.size() * choices.size() > most) Fail("{} names over {} files", pattern, most);
    std::vector<std::string> longer;
    for (const std::string& start : all) {
      for (const std::string& choice : choices) {
        longer.push_back(fmt::format("{}{}{}", start, before, choice));
      }
    }
    all = std::move(longer);
    rest.remove_prefix(end);
  }
  return all;
}

std::vector<std::string> FindFiles(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                                   const std::string& root) {
  if (patterns.empty()) Fail("the source needs at least one path");
  std::vector<std::string> files;
  for (const std::string& pattern : patterns) {
    const std::string folder =
        pattern.starts_with('/') || root.empty() ? "" : root + (root.ends_with('/') ? "" : "/");
    const bool literal = access((folder + pattern).c_str(), F_OK) == 0;
    for (const std::string& it : literal ? std::vector{pattern} : ExpandBraces(pattern, 1 << 20)) {
      AddMatches(folder, it, files);
    }
  }
  return files;
}

std::string_view FileName(std::string_view path) { return path.substr(path.rfind('/') + 1); }

}  // namespace seedfeed
