// Parses a COCO file of object annotations. The file is read piece by piece, and only what is
// needed is kept.
#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "server/image/image.h"

namespace seedfeed {

struct CocoFile {
  struct Picture {
    std::string id;  // An integer is written plainly, and any other id is in quotation marks.
    std::string file_name;
    Size size;  // It is 0 by 0 if the file does not say.
    std::vector<uint32_t> annotations = {};
  };
  struct Annotation {
    std::optional<int64_t> id;
    int64_t category = 0;
    std::array<float, 4> box{};  // x, y, width and height.
    bool crowd = false;
    std::vector<int32_t> outline;  // See outline.h.
    int runs_height = 0;           // Run lengths may state their mask's height.
  };

  // Names an annotation for a message, by its id if it has one.
  std::string Name(uint32_t annotation) const;

  std::vector<Picture> pictures;  // They are sorted by id, as in torchvision.
  std::deque<Annotation> annotations;
  std::map<int64_t, std::string> categories;
};

// `read` returns the file's next bytes, and none at its end. Outlines are kept only with
// `outlines`. Throws, naming the entry, if one lacks something or refers to an image that is not
// listed.
CocoFile ParseCoco(const std::function<Bytes()>& read, bool outlines);

}  // namespace seedfeed
