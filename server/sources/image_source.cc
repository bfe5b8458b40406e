#include "server/sources/image_source.h"

#include <climits>

#include "common/base/fail.h"
#include "common/base/job.h"
#include "server/cache/image_cache.h"

namespace seedfeed {
namespace {

Pipeline MakePipeline(const proto::Source& spec, const proto::Catalog& catalog) {
  if (catalog.fields().empty() || catalog.fields(0).shape_size() != 3) FailDamagedIndex();
  const auto& shape = catalog.fields(0).shape();
  CheckSize(shape[1], shape[2]);
  const Size first{static_cast<int>(shape[1]), static_cast<int>(shape[2])};
  return {spec.transform(), first, 3, catalog.class_count()};
}

class CachedImage : public LazyImage {
 public:
  CachedImage(const Image& whole, Arena& arena) : whole_(whole), arena_(arena) {}
  Size size() const override { return whole_.size(); }
  int channels() const override { return whole_.channels; }
  Image Read(const Box& box) override { return Peek(box).Copy(arena_); }
  Image Peek(const Box& box) override { return whole_.Crop(box); }

 private:
  Image whole_;
  Arena& arena_;
};

class ImageFileSource : public ImageSource {
 public:
  ImageFileSource(const proto::Source& spec, const proto::Catalog& catalog, std::string root,
                  IndexReader& index)
      : ImageSource(spec, catalog), root_(std::move(root)), files_(index.Next<int64_t>()) {
    path_.reserve(PATH_MAX);
  }

  std::string Locate(uint64_t item) const override {
    std::string path;
    Spell(item, path);
    return path;
  }

 private:
  void Spell(uint64_t item, std::string& path) const {
    path = files_.Text(item);
    if (!path.starts_with('/')) path.insert(0, "/").insert(0, root_);
  }

  Stored Find(uint64_t item) override {
    Spell(item, path_);
    try {
      InputFile file(path_.c_str());
      const uint64_t bytes = file.size();
      return {std::move(file), 0, bytes, files_[item]};
    } catch (const BadSample&) {
      // When a file system is unmounted every file seems to have vanished, but none is bad.
      if (access(root_.c_str(), F_OK) != 0) FailErrno("cannot open {}", root_);
      throw;
    }
  }

  std::string root_;
  ImageFiles files_;
  std::string path_;
};

}  // namespace

proto::Field ImageField(const Pipeline& pipeline) {
  const Output& output = pipeline.output();
  std::vector<int64_t> shape{output.size.height, output.size.width};
  shape.insert(output.channels_last ? shape.end() : shape.begin(), output.channels);
  proto::Field field = MakeField("image", pipeline.row_dtype(), shape);
  field.set_channels_last(output.channels_last);
  return field;
}

ImageSource::ImageSource(const proto::Source& spec, const proto::Catalog& catalog)
    : pipeline_(MakePipeline(spec, catalog)), exif_(UsesExif(spec)) {
  fields_.Add(ImageField(pipeline_));
  if (catalog.fields_size() > 1) fields_.Add(MakeField("label", DType::kInt64, {}));
}

std::optional<Image> ImageSource::FetchWhole(const Stored& stored, Workspace& workspace) {
  auto& [trace, cache, task, arena] = workspace;
  std::optional<ImageCache::Name> name;
  if (cache != nullptr) {
    const std::optional<Image> found = cache->Find(name.emplace(stored.file, stored.offset, exif_));
    ++(found ? trace.stats.cache_hits : trace.stats.cache_misses);
    trace.Lap(kReadStage);
    if (found) return found;
  }
  const Bytes bytes = stored.file.Read(stored.offset, stored.bytes, arena);
  trace.Lap(kReadStage);
  decoder_.Open(bytes, exif_, arena);
  if (!name || !name->settled || !cache->HasRoom(decoder_.size())) return std::nullopt;
  // Of a damaged file, only decoding the very crop can say what the stream holds.
  try {
    const Image whole = decoder_.Read(Box::Whole(decoder_.size()));
    if (decoder_.clean()) {
      cache->Insert(*name, whole, arena);
      return whole;
    }
  } catch (const BadSample&) {
    trace.Lap(kDecodeStage);
  }
  decoder_.Open(bytes, exif_, arena);
  return std::nullopt;
}

void ImageSource::Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
                       Workspace& workspace) {
  const Stored stored = Find(item);
  const std::optional<Image> whole = FetchWhole(stored, workspace);
  workspace.trace.Lap(kDecodeStage);
  CachedImage cached(whole.value_or(Image()), workspace.arena);
  LazyImage& lazy_image = whole ? static_cast<LazyImage&>(cached) : decoder_;
  pipeline_.Run(lazy_image, key, workspace.arena, workspace.trace, out[0]);
  if (out.size() > 1) std::memcpy(out[1], &stored.label, sizeof stored.label);
}

void ImageSource::WillNeed(uint64_t item, const Workspace& workspace) {
  const Stored stored = Find(item);
  if (workspace.cache == nullptr || !workspace.cache->Find({stored.file, stored.offset, exif_})) {
    stored.file.WillNeed(stored.offset, stored.bytes);
  }
}

FirstImage::FirstImage(const proto::Source& spec) : exif_(UsesExif(spec)) {}

void FirstImage::Offer(const std::string& path, uint64_t offset, std::optional<uint64_t> bytes) {
  if (size_) return;
  try {
    Arena arena;
    Decoder decoder;
    const InputFile file(path.c_str());
    decoder.Open(file.Read(offset, bytes.value_or(file.size()), arena), exif_, arena);
    size_ = decoder.size();
  } catch (const Error&) {
    return;
  }
}

void FirstImage::Describe(bool labelled, proto::Catalog& catalog) const {
  const Size size = size_.value_or(Size{1, 1});
  *catalog.add_fields() = MakeField("image", DType::kUint8, {3, size.height, size.width});
  if (labelled) *catalog.add_fields() = MakeField("label", DType::kInt64, {});
}

std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, const proto::Catalog& catalog,
                                       std::string root, IndexReader& index) {
  return std::make_unique<ImageFileSource>(spec, catalog, std::move(root), index);
}

}  // namespace seedfeed
