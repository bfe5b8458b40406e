// The source ImageFolder, which has one folder for each class. Classes and files are numbered as
// torchvision numbers them.
#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/text.h"
#include "server/sources/image_source.h"
#include "server/sources/kinds.h"
#include "server/sources/labels.h"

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
  Listing Enter(const std::string& folder) {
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
        scanner_.found();
      }
    }
    if (errno != 0) FailErrno("cannot list the folder {}", path);
    std::ranges::sort(listing.folders);
    std::ranges::sort(listing.images, {}, &File::name);
    return listing;
  }

  void Leave() { ancestors_.pop_back(); }

  // Lists `folder` and every folder below it. The map sorts them by whole path, as torchvision
  // does.
  void Walk(const std::string& folder, std::map<std::string, Listing>& listings) {
    const Listing& listing = listings[folder] = Enter(folder);
    for (const std::string& name : listing.folders)
      Walk(fmt::format("{}/{}", folder, name), listings);
    Leave();
  }

 private:
  std::string root_;
  Scanner& scanner_;
  std::vector<std::pair<dev_t, ino_t>> ancestors_;
};

}  // namespace

proto::Catalog ScanImageFolder(const proto::Source& source, Scanner& scanner) {
  const proto::ImageFolder& spec = source.image_folder();
  Walker walker(spec.root(), scanner);
  const Walker::Listing top = walker.Enter("");
  if (top.folders.empty()) {
    Fail("{} has no class folders; ImageFolder expects images at ROOT/CLASS/NAME.jpg", spec.root());
  }
  proto::Catalog catalog;
  *catalog.mutable_classes() = spec.classes();
  if (spec.classes().empty())
    catalog.mutable_classes()->Add(top.folders.begin(), top.folders.end());
  const Labels labels(catalog.classes());

  ImageFiles::Builder index;
  FirstImage first(source);
  Hash hash;
  Summarizer summary{.labels = Hash()};
  for (const std::string& name : top.folders) {
    std::map<std::string, Walker::Listing> listings;
    walker.Walk(name, listings);
    const uint64_t before = index.size();
    const std::optional<int64_t> label = labels.Find(name);
    for (const auto& [folder, listing] : listings) {
      for (const auto& [file, bytes, version] : listing.images) {
        if (!label) Fail("{}/{} has images but is not in classes", spec.root(), name);
        const std::string path = fmt::format("{}/{}", folder, file);
        index.Add({*label, version}, path);
        summary.names.Text(path);
        summary.sizes.Number(bytes);
        hash.Text(path).Number(bytes).Number(*label);
        first.Offer(spec.root() + "/" + path);
      }
    }
    if (index.size() == before && spec.classes().empty()) {
      Fail("the class folder {}/{} has no images; remove it, or list the classes", spec.root(),
           name);
    }
  }
  if (index.size() == 0) Fail("{} has no images in its class folders", spec.root());
  catalog.set_samples(index.size());
  catalog.set_fingerprint(hash.hex());
  first.Describe(true, catalog);
  FinishImageFiles("ImageFolder", spec.root(), std::move(index), summary, catalog, scanner);
  return catalog;
}

std::unique_ptr<Source> OpenImageFolder(const proto::Source& spec, const proto::Catalog& catalog,
                                        IndexReader& index) {
  return OpenImageFiles(spec, catalog, spec.image_folder().root(), index);
}

}  // namespace seedfeed
