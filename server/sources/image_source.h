// What the sources of encoded images share.
#pragma once

#include "server/codecs/decoder.h"
#include "server/ops/pipeline.h"
#include "server/sources/source.h"
#include "server/storage/input_file.h"

namespace seedfeed {

// The field that a pipeline's Run writes.
proto::Field ImageField(const Pipeline& pipeline);

class ImageSource : public Source {
 public:
  const Pipeline* pipeline() const override { return &pipeline_; }
  void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
            Workspace& workspace) override;
  void WillNeed(uint64_t item, const Workspace& workspace) override;

 protected:
  struct Stored {
    InputFile file;
    uint64_t offset;
    uint64_t bytes;
    int64_t label;
  };

  ImageSource(const proto::Source& spec, const proto::Catalog& catalog);
  virtual Stored Find(uint64_t item) = 0;

 private:
  // The whole image, from the cache or by way of it. Otherwise the decoder is left open on it.
  std::optional<Image> FetchWhole(const Stored& stored, Workspace& workspace);

  Pipeline pipeline_;
  bool exif_;
  Decoder decoder_;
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
