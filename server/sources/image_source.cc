#include "server/sources/image_source.h"

#include "common/base/fail.h"
#include "common/base/job.h"
#include "server/codecs/decoder.h"
#include "server/sources/image_reader.h"
#include "server/storage/lost_folder.h"

namespace seedfeed {
namespace {

Pipeline MakePipeline(const proto::Source& spec, const proto::Catalog& catalog) {
  if (catalog.fields().empty() || catalog.fields(0).shape_size() != 3) FailDamagedIndex();
  const auto& shape = catalog.fields(0).shape();
  CheckSize(shape[1], shape[2]);
  const Size first{static_cast<int>(shape[1]), static_cast<int>(shape[2])};
  return {spec.transform(), first, 3, catalog.class_count()};
}

class ImageFileSource : public ImageSource {
 public:
  ImageFileSource(const proto::Source& spec, const proto::Catalog& catalog, std::string root,
                  IndexReader& index)
      : ImageSource(spec, catalog), root_(std::move(root)), files_(index.Next<ImageFile>()) {}

  std::string Locate(uint64_t item) const override {
    std::string path;
    WritePath(item, path);
    return path;
  }

 private:
  void WritePath(uint64_t item, std::string& path) const {
    WriteImagePath(root_, files_.Text(item), path);
  }

  Stored Find(uint64_t item, std::string& path, OpenFiles& /*files*/) const override {
    WritePath(item, path);
    const ImageFile& row = files_[item];
    try {
      InputFile file(path.c_str());
      const uint64_t bytes = file.size();
      return {0, bytes, row.label, nullptr, std::move(file), &row.version};
    } catch (const BadSample&) {
      if (access(path.c_str(), F_OK) == 0) throw;
      CheckFolderOf(item, row.version.existed(), files_.size(),
                    std::bind_front(&ImageFileSource::WritePath, this));
      throw;
    }
  }

  std::string root_;
  ImageFiles files_;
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

std::unique_ptr<SourceReader> ImageSource::MakeReader(OpenFiles& files) const {
  return std::make_unique<ImageReader>(*this, exif_, files);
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

void WriteImagePath(const std::string& root, std::string_view text, std::string& path) {
  path = text;
  if (!path.starts_with('/')) path.insert(0, "/").insert(0, root);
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

std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, const proto::Catalog& catalog,
                                       std::string root, IndexReader& index) {
  return std::make_unique<ImageFileSource>(spec, catalog, std::move(root), index);
}

}  // namespace seedfeed
