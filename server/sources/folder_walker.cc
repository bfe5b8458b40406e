#include "server/sources/folder_walker.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "server/storage/bucket.h"
#include "server/storage/in_order.h"
#include "server/storage/remote/store.h"

namespace seedfeed {
namespace {

// This list decides which files get an index, so it can never change. It includes formats that
// cannot be decoded, so that such a file gives an error and is not silently left out.
bool HasImageExtension(std::string_view name) {
  constexpr auto kExtensions = std::to_array<std::string_view>(
      {"jpg", "jpeg", "png", "webp", "bmp", "ppm", "pgm", "tif", "tiff", "jfif", "jpe", "gif",
       "avif", "heic", "heif", "jp2", "jxl"});
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return false;
  const std::string extension = LowerCase(name.substr(dot + 1));
  return std::ranges::find(kExtensions, extension) != kExtensions.end();
}

using Directory = std::unique_ptr<DIR, int (*)(DIR*)>;

Directory OpenFolder(const std::string& path) {
  Directory directory(opendir(path.c_str()), closedir);
  if (!directory) FailErrno("cannot list the folder {}", path);
  return directory;
}

// Returns zeros for a broken link, which still gets an index, and fails when it is loaded.
struct stat StatusIn(const Directory& directory, const std::string& path, const char* name) {
  struct stat status {};
  if (fstatat(dirfd(directory.get()), name, &status, 0) == 0) return status;
  if (errno != ENOENT && errno != ELOOP && errno != ENOTDIR) {
    FailErrno("cannot examine {}/{}", path, name);
  }
  return {};
}

// Calls `use` with the name of each image and folder that is not hidden. Returns a digest of these
// names, which does not depend on their order.
template <typename Use>
uint64_t ReadFolder(const Directory& directory, const std::string& path, const Use& use) {
  const auto is_folder = [&](const dirent& entry) {
    return entry.d_type == DT_DIR ||
           (entry.d_type != DT_REG && S_ISDIR(StatusIn(directory, path, entry.d_name).st_mode));
  };
  uint64_t digest = 0;
  while (const dirent* entry = (errno = 0, readdir(directory.get()))) {
    const std::string_view name = entry->d_name;
    if (name.starts_with('.') || !(HasImageExtension(name) || is_folder(*entry))) continue;
    digest += Hash().Text(name).value();
    use(entry->d_name);
  }
  if (errno != 0) FailErrno("cannot list the folder {}", path);
  return digest;
}

}  // namespace

uint64_t DigestOfListing(const std::string& folder) {
  return ReadFolder(OpenFolder(folder), folder, [](const char*) {});
}

void Walker::AddObject(const std::string& path, const ObjectVersion& version, Listing& listing) {
  const std::string name = BaseName(path);
  if (name.starts_with('.') || !HasImageExtension(name)) return;
  const struct stat status = StatusOf({JoinPath(root_, path), version});
  listing.images.push_back({name, version.bytes, ImageVersion(status), version});
  scanner_.Saw(status);
  scanner_.found(1);
}

void Walker::WalkEach(const std::vector<std::string>& folders,
                      const std::function<void(const std::string&, const Tree&)>& use) {
  const bool remote = IsUrl(root_);
  const auto list = [&](size_t i) {
    return remote ? ListBucket(JoinPath(root_, folders[i]), "", /*deep=*/true) : BucketListing();
  };
  MapInOrder(folders.size(), remote ? 32 : 1, list, [&](size_t i, const BucketListing& found) {
    Tree tree;
    if (!remote) Walk(folders[i], tree);
    for (const auto& [name, version] : found.objects) {
      const std::string path = folders[i] + "/" + name;
      if (path.find("/.") == path.npos)
        AddObject(path, version, tree[path.substr(0, path.rfind('/'))]);
    }
    use(folders[i], tree);
  });
}

Walker::Listing Walker::Enter(const std::string& folder) {
  const std::string path = folder.empty() ? root_ : root_ + "/" + folder;
  Listing listing;
  if (IsUrl(path)) {
    BucketListing found = ListBucket(path, "", /*deep=*/false);
    if (found.objects.empty() && found.folders.empty()) Fail("there is no object below {}", path);
    for (const auto& [name, version] : found.objects)
      AddObject(JoinPath(folder, name), version, listing);
    std::erase_if(found.folders, [](const std::string& name) { return name.starts_with('.'); });
    listing.folders = std::move(found.folders);
    return listing;
  }
  proto::Storage::Witness* witness = scanner_.Watch(path);
  const Directory directory = OpenFolder(path);
  struct stat status {};
  if (fstat(dirfd(directory.get()), &status) != 0) FailErrno("cannot list the folder {}", path);
  ancestors_.emplace_back(status.st_dev, status.st_ino);
  if (std::ranges::count(ancestors_, ancestors_.back()) > 1) {
    if (witness != nullptr) scanner_.storage.mutable_witnesses()->RemoveLast();
    return {};
  }

  const uint64_t digest = ReadFolder(directory, path, [&](const char* name) {
    status = StatusIn(directory, path, name);
    if (S_ISDIR(status.st_mode)) return void(listing.folders.emplace_back(name));
    listing.images.push_back({name, static_cast<uint64_t>(status.st_size), ImageVersion(status)});
    scanner_.Saw(status);
    scanner_.found(1);
  });
  if (witness != nullptr) witness->set_listing(digest);
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.images, {}, &File::name);
  return listing;
}

void Walker::Walk(const std::string& folder, Tree& listings) {
  const Listing& listing = listings[folder] = Enter(folder);
  for (const std::string& name : listing.folders)
    Walk(fmt::format("{}/{}", folder, name), listings);
  Leave();
}

}  // namespace seedfeed
