#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/sources/source.h"

namespace seedfeed {

// Lists the images in the folders below a root, which it names relative to that root.
class Walker {
 public:
  struct File {
    std::string name;
    uint64_t bytes;
    ImageVersion version;
  };
  struct Listing {
    std::vector<std::string> folders;
    std::vector<File> images;
  };

  Walker(std::string root, Scanner& scanner) : root_(std::move(root)), scanner_(scanner) {}

  // Lists a folder, sorted by bytes. The folder counts as an ancestor until Leave is called. A link
  // to an ancestor gives an empty listing, which is how loops of links are cut.
  Listing Enter(const std::string& folder);
  void Leave() { ancestors_.pop_back(); }

  // Lists `folder` and every folder below it. The map sorts them by whole path, as torchvision
  // does.
  void Walk(const std::string& folder, std::map<std::string, Listing>& listings);

 private:
  std::string root_;
  Scanner& scanner_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
};

}  // namespace seedfeed
