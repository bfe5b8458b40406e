#include "server/sources/image_files.h"

#include <climits>

#include "common/base/fail.h"
#include "common/ipc/fields.h"
#include "server/codecs/decoder.h"
#include "server/ops/pipeline.h"
#include "server/sources/read_file.h"

namespace seedfeed {
namespace {

Pipeline MakePipeline(const proto::Source& spec, const proto::Catalog& catalog) {
  if (catalog.fields().empty() || catalog.fields(0).shape_size() != 3) {
    Fail("the dataset's catalog is damaged");
  }
  const auto& shape = catalog.fields(0).shape();
  CheckSize(shape[1], shape[2]);
  return {spec.transform(), {static_cast<int>(shape[1]), static_cast<int>(shape[2])}, 3};
}

class ImageFileSource : public Source {
 public:
  ImageFileSource(Pipeline pipeline, ImageFiles files, const Fd& index)
      : pipeline_(std::move(pipeline)), files_(std::move(files)), index_(index) {
    path_.reserve(PATH_MAX);
  }

  void Load(uint64_t item, const Key& key, std::span<std::byte* const> fields,
            Arena& arena) override {
    const IndexedFile file = index_[item];
    path_.assign(files_.root).append("/").append(file.path);
    decoder_.Open(Read(arena), files_.exif, arena);
    pipeline_.Run(decoder_, key, arena, fields[0]);
    std::memcpy(fields[1], &file.label, sizeof file.label);
  }

  std::string Locate(uint64_t item) const override {
    return fmt::format("{}/{}", files_.root, index_[item].path);
  }

 private:
  // When a file system is unmounted every file seems to have vanished, but none is a bad sample.
  Bytes Read(Arena& arena) const {
    try {
      return ReadFile(path_.c_str(), arena);
    } catch (const BadSample&) {
      if (access(files_.root.c_str(), F_OK) != 0) FailErrno("cannot open {}", files_.root);
      throw;
    }
  }

  Pipeline pipeline_;
  ImageFiles files_;
  FileIndex index_;
  Decoder decoder_;
  std::string path_;
};

// If none is readable any size will do: each sample fails at its turn.
Size FirstReadableSize(const ImageFiles& files, const FileIndex& index) {
  Arena arena;
  Decoder decoder;
  for (uint64_t item = 0; item < index.size(); ++item) {
    arena.Reset();
    try {
      const std::string path = fmt::format("{}/{}", files.root, index[item].path);
      decoder.Open(ReadFile(path.c_str(), arena), files.exif, arena);
      return decoder.size();
    } catch (const Error&) {
      continue;
    }
  }
  return {1, 1};
}

}  // namespace

Scanned CatalogImageFiles(const ImageFiles& files, const FileIndex::Builder& index) {
  Scanned scanned{.catalog = {}, .index = index.Finish()};
  scanned.catalog.set_samples(index.size());
  scanned.catalog.set_fingerprint(index.fingerprint());
  const Size first = FirstReadableSize(files, FileIndex(*scanned.index));
  *scanned.catalog.add_fields() = MakeField("image", DType::kUint8, {3, first.height, first.width});
  *scanned.catalog.add_fields() = MakeField("label", DType::kInt64, {});
  return scanned;
}

google::protobuf::RepeatedPtrField<proto::Field> ImageFileFields(const proto::Source& spec,
                                                                 const proto::Catalog& catalog) {
  const Output output = MakePipeline(spec, catalog).output();
  google::protobuf::RepeatedPtrField<proto::Field> fields;
  fields.Add(
      MakeField("image", output.dtype, {output.channels, output.size.height, output.size.width}));
  fields.Add(MakeField("label", DType::kInt64, {}));
  return fields;
}

std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, ImageFiles files,
                                       const proto::Catalog& catalog, const Fd& index) {
  return std::make_unique<ImageFileSource>(MakePipeline(spec, catalog), std::move(files), index);
}

}  // namespace seedfeed
