// The code that ImageFolder, ImageList and TarShards share.
#pragma once

#include "server/ops/pipeline.h"
#include "server/sources/source.h"
#include "server/sources/summary.h"

namespace seedfeed {

// Describes the field that the pipeline's Run writes.
proto::Field ImageField(const Pipeline& pipeline);

// The base of the sources that store encoded images. A subclass only says where each image is.
class ImageSource : public Source {
 public:
  // An encoded image within an open file.
  struct Stored {
    const InputFile& file() const { return own ? *own : *shard; }

    uint64_t offset;
    uint64_t bytes;
    int64_t label;
    const InputFile* shard = nullptr;
    // These two are set instead if the image has a file to itself.
    std::optional<InputFile> own = {};
    const ImageVersion* version = nullptr;
  };

  const Pipeline* pipeline() const override { return &pipeline_; }
  std::unique_ptr<SourceReader> MakeReader(OpenFiles& files) const override;

  // Opens the file of sample `item`. `path` is scratch space, so that this need not allocate.
  virtual Stored Find(uint64_t item, std::string& path, OpenFiles& files) const = 0;

 protected:
  ImageSource(const proto::Source& spec, const proto::Catalog& catalog);

 private:
  Pipeline pipeline_;
  bool exif_;
};

// Finds the size of the first readable image during a scan. It becomes the batch's image size if no
// op sets one.
class FirstImage {
 public:
  explicit FirstImage(const proto::Source& spec);
  // Reads an image's header, unless an earlier image was readable. Without `bytes`, the image is
  // the whole file.
  void Offer(const std::string& path, uint64_t offset = 0, std::optional<uint64_t> bytes = {});
  // Adds the stored fields to the catalog. If no image was readable the size is 1×1, which does no
  // harm, since every sample will fail when it is loaded.
  void Describe(bool labelled, proto::Catalog& catalog) const;

 private:
  bool exif_;
  std::optional<Size> size_;
};

// The index of a source that has one file for each image. A row's text is the path, either absolute
// or relative to `root`.
struct ImageFile {
  int64_t label;
  ImageVersion version;
};
using ImageFiles = Table<ImageFile>;
// Sets `path` to the whole path of a row.
void WriteImagePath(const std::string& root, std::string_view text, std::string& path);
// Completes the summary, and adds the table to the index.
void FinishImageFiles(const char* kind, const std::string& root, ImageFiles::Builder files,
                      Summarizer& summary, proto::Catalog& catalog, Scanner& scanner);
std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, const proto::Catalog& catalog,
                                       std::string root, IndexReader& index);

}  // namespace seedfeed
