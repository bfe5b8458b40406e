#include "server/sources/folder_walker.h"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>

#include "common/base/fail.h"
#include "common/base/text.h"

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

}  // namespace

Walker::Listing Walker::Enter(const std::string& folder) {
  const std::string path = folder.empty() ? root_ : root_ + "/" + folder;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(path.c_str()), closedir);
  struct stat status {};
  if (!directory || fstat(dirfd(directory.get()), &status) != 0) {
    FailErrno("cannot list the folder {}", path);
  }
  ancestors_.emplace_back(status.st_dev, status.st_ino);
  if (std::ranges::count(ancestors_, ancestors_.back()) > 1) return {};

  Listing listing;
  while (const dirent* entry = (errno = 0, readdir(directory.get()))) {
    const std::string_view name = entry->d_name;
    const bool image = HasImageExtension(name);
    if (name.starts_with('.') || (entry->d_type == DT_REG && !image)) continue;
    if (fstatat(dirfd(directory.get()), entry->d_name, &status, 0) != 0) {
      if (errno != ENOENT && errno != ELOOP && errno != ENOTDIR) {
        FailErrno("cannot examine {}/{}", path, name);
      }
      status = {};  // A broken link still gets an index, and fails when it is loaded.
    }
    if (S_ISDIR(status.st_mode)) {
      listing.folders.emplace_back(name);
    } else if (image) {
      listing.images.push_back(
          {std::string(name), static_cast<uint64_t>(status.st_size), ImageVersion(status)});
      scanner_.Saw(status);
      scanner_.found(1);
    }
  }
  if (errno != 0) FailErrno("cannot list the folder {}", path);
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.images, {}, &File::name);
  return listing;
}

void Walker::Walk(const std::string& folder, std::map<std::string, Listing>& listings) {
  const Listing& listing = listings[folder] = Enter(folder);
  for (const std::string& name : listing.folders)
    Walk(fmt::format("{}/{}", folder, name), listings);
  Leave();
}

}  // namespace seedfeed
