#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/base/hash.h"
#include "common/base/trace.h"
#include "common/ipc/fields.h"
#include "common/stream/random.h"
#include "server/image/arena.h"
#include "server/sources/index.h"

namespace seedfeed {

class ImageCache;
class Pipeline;

// What a worker lends to whichever source it is reading.
struct Workspace {
  Trace& trace;
  ImageCache* cache = nullptr;
  uint64_t task = 0;  // Changes with each range of rows.
  Arena arena = {};   // Reset for each sample.
};

// A dataset's samples, as a worker reads them. Making one reads no file.
class Source {
 public:
  virtual ~Source() = default;

  const Fields& fields() const { return fields_; }
  // What makes the field "image", if anything does.
  virtual const Pipeline* pipeline() const { return nullptr; }

  // Writes sample `item` to `out`, one place for each field.
  // Throws BadSample if the sample is at fault, and Error if the machine or the job is.
  virtual void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
                    Workspace& workspace) = 0;

  // Starts reading a sample that is soon to be loaded. It may throw Error.
  virtual void WillNeed(uint64_t item, const Workspace& workspace) = 0;

  // Where a user finds the sample, for messages.
  virtual std::string Locate(uint64_t item) const = 0;

 protected:
  Fields fields_;
};

// What the scan of each kind of source is given.
struct Scanner {
  // To be called for each file of the dataset.
  void Saw(const struct stat& file) {
    versions +=
        Hash().Number(file.st_ino).Number(file.st_ctim.tv_sec).Number(file.st_ctim.tv_nsec).value();
  }

  IndexWriter index;
  std::function<void()> found;  // To be called for each sample, where that takes time.
  uint64_t versions = 0;
};

struct Scanned {
  proto::Catalog catalog;
  SharedFd index;
};

// Lists a source's samples. It may take minutes, and tells `progress` how many it has found.
Scanned Scan(const proto::Source& spec, const std::function<void(uint64_t)>& progress);

// Throws if the transform is wrong.
std::unique_ptr<Source> OpenSource(const proto::Source& spec, const proto::Catalog& catalog,
                                   IndexReader& index);

// "image_folder photos/train", for people.
std::string DescribeSource(const proto::Source& spec);

}  // namespace seedfeed
