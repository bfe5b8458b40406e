#include "server/storage/lost_folder.h"

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// A folder that was already lost at the scan is told from a misspelt one by how many files it has.
constexpr int kFewestInAFolder = 7;
constexpr int kMostToLookFor = 256;

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

}  // namespace

void CheckFolderOf(uint64_t missing, bool existed, uint64_t count,
                   const std::function<void(uint64_t, std::string&)>& path_of) {
  std::string path;
  path_of(missing, path);
  // This is the file's folder or, if that is missing, the highest missing folder above it.
  std::filesystem::path folder = std::filesystem::path(path).parent_path();
  const bool folder_exists = Exists(folder);
  while (!folder_exists && folder.has_relative_path() && !Exists(folder.parent_path())) {
    folder = folder.parent_path();
  }
  if (existed && !folder_exists) {
    Fail("cannot open {}: {}", folder.native(), std::strerror(ENOENT));
  }
  // The steps grow, so that both near and far rows are looked at.
  const std::string prefix = folder / "";
  std::string other;
  int others = 0;
  for (uint64_t step = 1; step < count && others < kMostToLookFor; step += 1 + step / 32) {
    for (const uint64_t item : {missing - step, missing + step}) {
      if (item >= count) continue;
      path_of(item, other);
      if (!other.starts_with(prefix) || other == path) continue;
      if (Exists(other)) return;
      ++others;
    }
  }
  struct stat link {};
  const bool dangles = lstat(path.c_str(), &link) == 0;
  if (existed ? others > 0 || dangles : others >= kFewestInAFolder) {
    Fail("the files that are listed in {} are missing; is a file system not mounted?",
         folder.native());
  }
}

}  // namespace seedfeed
