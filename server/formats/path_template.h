#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace seedfeed {

// A path such as "train/{class}/{id:06}.jpg", whose names in braces stand for a row's cells. As in
// Python, ":06" or ":06d" pads a cell with zeros, and a doubled brace stands for one.
class PathTemplate {
 public:
  // Makes the template that is one whole cell.
  static PathTemplate OfColumn(std::string name);
  // Throws if a brace has no partner, or a format is not one of the above.
  static PathTemplate Parse(std::string_view text);

  std::vector<std::string> names() const;
  // `cells` has one entry for each of names().
  std::string Fill(std::span<const std::string_view> cells) const;

 private:
  struct Slot {
    std::string before;
    std::string name;
    size_t width = 0;
  };

  std::vector<Slot> slots_;
  std::string after_;
};

}  // namespace seedfeed
