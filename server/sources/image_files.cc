#include "server/sources/image_files.h"

#include <algorithm>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "server/storage/lost_folder.h"

namespace seedfeed {

void WriteImagePath(const std::string& root, std::string_view text, std::string& path) {
  path = text;
  if (!path.starts_with('/')) path.insert(0, root.ends_with('/') ? "" : "/").insert(0, root);
}

void FinishImageFiles(const char* kind, const std::string& root, ImageFiles::Builder files,
                      Summarizer& summary, proto::Catalog& catalog, Scanner& scanner) {
  summary.files = files.size();
  summary.SampleImages(files.size(), [&](uint64_t item) {
    Summarizer::Place place;
    WriteImagePath(root, files.Text(item), place.path);
    return place;
  });
  summary.Write(kind, "", catalog);
  scanner.index.Add(std::move(files));
}

ListedFiles::ListedFiles(const proto::Source& spec, std::string root, bool masks, Hash& hash,
                         Summarizer& summary, Scanner& scanner)
    : root_(std::move(root)),
      hash_(hash),
      summary_(summary),
      scanner_(scanner),
      first_(spec, masks) {}

ImageVersion ListedFiles::Examine(std::string_view path) {
  if (path.empty()) Fail("the path is empty");
  if (path.find('\0') != path.npos) Fail("the path has a zero byte");
  std::string full;
  WriteImagePath(root_, path, full);
  struct stat status {};
  if (stat(full.c_str(), &status) == 0) {
    any_exists_ = true;
    first_.Offer(full);
  } else if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {
    FailErrno("cannot examine {}", full);
  } else if (IsPadded(path)) {
    Fail("the path '{}' starts or ends with a space, and there is no such file", path);
  } else if (missing_.empty()) {
    missing_ = full;
  }
  summary_.names.Text(path);
  summary_.sizes.Number(status.st_size);
  hash_.Text(path).Number(status.st_size);
  scanner_.Saw(status);
  return ImageVersion(status);
}

void ListedFiles::AddMask(std::string_view path) {
  const ImageVersion version = path.empty() ? ImageVersion({}) : Examine(path);
  masks_.own_data.append(reinterpret_cast<const char*>(&version), sizeof version);
  masks_.Add(path);
}

void ListedFiles::CheckAnyExists() const {
  if (any_exists_) return;
  if (masks_.rows() == 0) Fail("none of its files exists, such as {}; is root right?", missing_);
  if (missing_.empty()) Fail("none of its images has a mask");
  Fail("none of its masks exists, such as {}; is root right?", missing_);
}

NewColumn ListedFiles::TakeMasks() {
  CheckAnyExists();
  masks_.field = first_.Describe();
  return std::move(masks_);
}

ImageFileSource::ImageFileSource(const proto::Source& spec, const proto::Catalog& catalog,
                                 std::string root, IndexReader& index, Stacking stacking,
                                 const std::optional<std::string>& mask_root)
    : ImageSource(spec, catalog, index, stacking),
      root_(std::move(root)),
      mask_root_(mask_root.value_or(root_)),
      files_(index.Next<ImageFile>()) {}

std::string ImageFileSource::Locate(uint64_t item) const {
  std::string path;
  WriteImagePath(root_, files_.Text(item), path);
  return path;
}

StoredPart ImageFileSource::Open(uint64_t item, const ImageVersion& version,
                                 const WritePath& write_path, std::string& path) const {
  write_path(item, path);
  try {
    StoredPart part = StoredPart::OfFile(path);
    part.version = version;
    return part;
  } catch (const BadSample&) {
    if (access(path.c_str(), F_OK) != 0)
      CheckFolderOf(item, version.existed(), files_.size(), write_path);
    throw;
  }
}

StoredPart ImageFileSource::FindImage(uint64_t item, std::string& path,
                                      OpenFiles& /*files*/) const {
  const auto write_path = [this](uint64_t it, std::string& to) {
    WriteImagePath(root_, files_.Text(it), to);
  };
  return Open(item, files_[item].version, write_path, path);
}

StoredPart ImageFileSource::FindPart(uint64_t item, const StoredColumn& column, std::string& path,
                                     OpenFiles& /*files*/) const {
  ImageVersion version({});
  const std::string_view row = column.Row(item);
  if (row.size() <= sizeof version) Fail<BadSample>("the sample has none");
  std::memcpy(&version, row.data(), sizeof version);
  const auto write_path = [this, &column](uint64_t it, std::string& to) {
    const std::string_view other = column.Row(it);
    WriteImagePath(mask_root_, other.substr(std::min(sizeof(ImageVersion), other.size())), to);
  };
  return Open(item, version, write_path, path);
}

}  // namespace seedfeed
