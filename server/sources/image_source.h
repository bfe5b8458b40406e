// What the sources of encoded images share.
#pragma once

#include "server/ops/pipeline.h"
#include "server/sources/source.h"
#include "server/storage/input_file.h"

namespace seedfeed {

// The field that a pipeline's Run writes.
proto::Field ImageField(const Pipeline& pipeline);

// The base of the sources that store encoded images. A subclass only says where each image is.
class ImageSource : public Source {
 public:
  // An encoded image within an open file.
  struct Stored {
    InputFile file;
    uint64_t offset;
    uint64_t bytes;
    int64_t label;
  };

  const Pipeline* pipeline() const override { return &pipeline_; }
  std::unique_ptr<SourceReader> MakeReader() const override;

  // Opens the file of sample `item`. `path` is scratch space, so that this need not allocate.
  virtual Stored Find(uint64_t item, std::string& path) const = 0;

 protected:
  ImageSource(const proto::Source& spec, const proto::Catalog& catalog);

 private:
  Pipeline pipeline_;
  bool exif_;
};

// Notes the size of the first image that a scan can read.
class FirstImage {
 public:
  explicit FirstImage(const proto::Source& spec);
  // Until one has been read. `bytes` is unset for all of the file.
  void Offer(const std::string& path, uint64_t offset = 0, std::optional<uint64_t> bytes = {});
  // Adds the stored fields. If none was readable any size will do: each sample fails at its turn.
  void Describe(bool labelled, proto::Catalog& catalog) const;

 private:
  bool exif_;
  std::optional<Size> size_;
};

// Each row is a label, and its text a path: absolute, or below `root`.
using ImageFiles = Table<int64_t>;
std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, const proto::Catalog& catalog,
                                       std::string root, IndexReader& index);

}  // namespace seedfeed
