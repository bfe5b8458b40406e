#pragma once

#include <map>
#include <string>
#include <vector>

#include "server/sources/source.h"
#include "server/storage/remote/answers.h"

namespace seedfeed {

// Returns what a Walker would now record as the `listing` of a local folder's witness.
uint64_t DigestOfListing(const std::string& folder);

// Lists the images in the folders below a root, which it names relative to that root.
class Walker {
 public:
  struct File {
    std::string name;
    uint64_t bytes;
    ImageVersion version;
    std::optional<ObjectVersion> object = {};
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

  // A folder and every folder below it. The map sorts them by whole path, as torchvision does.
  using Tree = std::map<std::string, Listing>;
  // Calls `use` with each of these folders in turn, and its tree.
  void WalkEach(const std::vector<std::string>& folders,
                const std::function<void(const std::string&, const Tree&)>& use);

 private:
  void Walk(const std::string& folder, Tree& listings);
  // Adds an object to the listing of its folder, if it is an image. `path` starts from the root.
  void AddObject(const std::string& path, const ObjectVersion& version, Listing& listing);

  std::string root_;
  Scanner& scanner_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
};

}  // namespace seedfeed
