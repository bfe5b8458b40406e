// What a scan records about a file, so that a run never reads another version of it.
//
// The times and the inode number each change at times when the bytes do not: chmod and link move
// the change time, and some network file systems renumber their inodes. So another modification
// time, or both another inode and another change time, is what marks another version.
#pragma once

#include "server/storage/input_file.h"

namespace seedfeed {

// The version of a shard, an array or a token file.
struct FileVersion {
  // `files` is the number of files in the source. The more there are, the less of each is sampled.
  static FileVersion Of(const InputFile& file, uint64_t files);

  // Throws Error unless `file` is this version. A file that the sample covers whole is judged by
  // its bytes alone.
  void Check(const InputFile& file) const;

  uint64_t bytes;
  uint64_t inode;
  uint64_t modified;
  uint64_t changed;
  uint64_t pieces;
  uint64_t sample;
};

// The version of a file that holds one image. It is small because there may be billions, and it
// has no sample because the scan does not open them.
class ImageVersion {
 public:
  // `status` is all zeros for a missing file.
  explicit ImageVersion(const struct stat& status);

  // Returns whether the file was neither missing nor empty.
  bool existed() const { return size_and_time_ != 0; }
  // Throws Error if the file existed and `status` is that of another version.
  void Check(const struct stat& status) const;

 private:
  uint32_t size_and_time_;
  uint16_t inode_;
  uint16_t changed_;
};

}  // namespace seedfeed
