// The source Arrays: .npy files with equal numbers of rows, one file for each field. The files are
// mapped and not read, because a row of an array in Fortran order is spread over the whole file.
#include <fmt/format.h>

#include <set>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "server/formats/npy.h"
#include "server/sources/image_source.h"
#include "server/sources/kinds.h"
#include "server/storage/patterns.h"

namespace seedfeed {
namespace {

struct ArrayFile {
  FileVersion version;
  uint64_t offset;
  uint32_t big_endian;
  uint32_t fortran_order;
};

// Reads the rows of one array.
class ArrayReader {
 public:
  ArrayReader(std::string_view path, const ArrayFile& file, FieldSpec field, uint64_t rows,
              OpenFiles& open)
      : path_(path), file_(file), field_(std::move(field)), rows_(rows), open_(open) {}

  void Copy(uint64_t row, std::byte* out) {
    if (row >= rows_) FailDamagedIndex();
    const std::byte* values = open_.Map(path_, file_.version).data() + file_.offset;
    if (file_.fortran_order == 0) {
      std::memcpy(out, values + row * field_.row_bytes, field_.row_bytes);
    } else if (field_.row_bytes > 0) {
      const size_t value_bytes = SizeOf(field_.dtype);
      Gather(values + row * value_bytes, 0, rows_ * value_bytes, out);
    }
    if (file_.big_endian != 0) SwapBytes(out, field_.row_bytes, field_.dtype);
  }

  void WillNeed(uint64_t row) {
    if (file_.fortran_order != 0 || field_.row_bytes == 0) return;
    open_.Open(path_, file_.version)
        .WillNeed(file_.offset + row * field_.row_bytes, field_.row_bytes);
  }

 private:
  // Copies one row of an array in Fortran order to `out`, in C order. Returns the end of the copy.
  std::byte* Gather(const std::byte* in, size_t axis, uint64_t stride, std::byte* out) const {
    if (axis == field_.shape.size()) return std::copy_n(in, SizeOf(field_.dtype), out);
    for (int64_t i = 0; i < field_.shape[axis]; ++i) {
      out = Gather(in + i * stride, axis + 1, stride * field_.shape[axis], out);
    }
    return out;
  }

  std::string_view path_;
  const ArrayFile& file_;
  FieldSpec field_;
  uint64_t rows_;
  OpenFiles& open_;
};

class LoadedImage : public LazyImage {
 public:
  explicit LoadedImage(const Image& image) : image_(image) {}
  Size size() const override { return image_.size(); }
  Image Read(const Box& box) override { return image_.Crop(box); }

 private:
  Image image_;
};

class ArraySource : public Source {
 public:
  ArraySource(const proto::Source& spec, const proto::Catalog& catalog, IndexReader& index)
      : files_(index.Next<ArrayFile>()), stored_(catalog.fields()), rows_(catalog.samples()) {
    fields_ = catalog.fields();
    for (size_t place = 0; place < stored_.fields().size(); ++place) {
      const FieldSpec& field = stored_.fields()[place];
      const ArrayFile& file = files_[place];
      if (file.offset > file.version.bytes || rows_ == 0 ||
          field.row_bytes > (file.version.bytes - file.offset) / rows_) {
        FailDamagedIndex();
      }
      if (field.name != "image" || spec.transform().empty()) continue;
      const std::vector<int64_t>& shape = field.shape;
      const int64_t channels = shape.size() == 3 ? shape[2] : 1;
      if (field.dtype != DType::kUint8 || shape.size() < 2 || shape.size() > 3 || channels < 1 ||
          channels > kMaxChannels) {
        Fail("a transform needs {} to be uint8, and N×H×W or N×H×W×C with up to {} channels",
             files_.Text(place), kMaxChannels);
      }
      CheckSize(shape[0], shape[1]);
      size_ = {static_cast<int>(shape[0]), static_cast<int>(shape[1])};
      pipeline_.emplace(spec.transform(), size_, static_cast<int>(channels), catalog.class_count());
      fields_[static_cast<int>(image_ = place)] = ImageField(*pipeline_);
    }
    if (fields_.empty()) FailDamagedIndex();
    if (!spec.transform().empty() && !pipeline_) Fail("a transform needs an array named 'image'");
  }

  const Pipeline* pipeline() const override { return pipeline_ ? &*pipeline_ : nullptr; }

  std::string Locate(uint64_t item) const override {
    return fmt::format("row {} of {}", item, files_.Text(0));
  }

  std::unique_ptr<SourceReader> MakeReader(OpenFiles& files) const override {
    return std::make_unique<Reader>(*this, files);
  }

 private:
  class Reader : public SourceReader {
   public:
    Reader(const ArraySource& source, OpenFiles& files) : source_(source) {
      for (const FieldSpec& field : source.stored_.fields()) {
        const size_t place = arrays_.size();
        arrays_.emplace_back(source.files_.Text(place), source.files_[place], field, source.rows_,
                             files);
      }
    }

    void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
              Workspace& workspace) override {
      const Pipeline* pipeline = source_.pipeline();
      Image image;
      if (pipeline != nullptr) {
        image = Image::Make(source_.size_, pipeline->output().channels, workspace.arena);
      }
      for (size_t i = 0; i < arrays_.size(); ++i) {
        arrays_[i].Copy(item,
                        i == source_.image_ ? reinterpret_cast<std::byte*>(image.data) : out[i]);
      }
      workspace.trace.Lap(kReadStage);
      if (pipeline == nullptr) return;
      LoadedImage loaded(image);
      pipeline->Run(loaded, key, workspace.arena, workspace.trace, out[source_.image_]);
    }

    void WillNeed(uint64_t item, const Key& /*key*/, Workspace& /*workspace*/) override {
      for (ArrayReader& array : arrays_) array.WillNeed(item);
    }

   private:
    const ArraySource& source_;
    std::vector<ArrayReader> arrays_;
  };

  Table<ArrayFile> files_;
  BatchLayout stored_;  // The fields as the files hold them, before any transform.
  uint64_t rows_;
  std::optional<Pipeline> pipeline_;
  size_t image_ = SIZE_MAX;  // The place of the array that the pipeline takes, if there is one.
  Size size_;
};

}  // namespace

proto::Catalog ScanArrays(const proto::Source& spec, Scanner& scanner) {
  const auto& arrays = spec.arrays().fields();
  if (arrays.empty()) Fail("Arrays needs at least one array");
  proto::Catalog catalog;
  Table<ArrayFile>::Builder files;
  std::set<std::string> names{""};
  Hash hash;
  Summarizer summary{.files = static_cast<uint64_t>(arrays.size())};
  std::vector<std::string> described;
  for (const proto::Arrays::Array& array : arrays) {
    Within(array.path(), [&] {
      if (!names.insert(array.name()).second) Fail("it needs a name that no other array has");
      const InputFile file(array.path().c_str());
      scanner.Saw(file.status());
      const FileVersion version = FileVersion::Of(file, summary.files);
      const NpyHeader header = ParseNpy(file.Head(kMaxNpyHeader), file.size());
      if (header.shape.empty() || header.shape[0] == 0) Fail("it has no rows");
      const uint64_t rows = header.shape[0];
      if (catalog.has_samples() && rows != catalog.samples()) {
        Fail("it has {} rows, but {} has {}", rows, arrays[0].path(), catalog.samples());
      }
      catalog.set_samples(rows);
      *catalog.add_fields() =
          MakeField(array.name(), header.dtype, {header.shape.begin() + 1, header.shape.end()});
      files.Add({version, header.offset, header.big_endian, header.fortran_order}, array.path());
      hash.Text(array.name()).Text(FileName(array.path())).Text(NameOf(header.dtype));
      for (const int64_t extent : header.shape) hash.Number(extent);
      summary.names.Text(FileName(array.path()));
      summary.sizes.Number(file.size());
      summary.contents->Number(version.sample);
      described.push_back(fmt::format("{} {}[{}]", array.name(), NameOf(header.dtype),
                                      fmt::join(header.shape, ", ")));
    });
  }
  catalog.set_fingerprint(hash.hex());
  summary.Write("Arrays", fmt::format("{}", fmt::join(described, ", ")), catalog);
  scanner.index.Add(std::move(files));
  return catalog;
}

std::unique_ptr<Source> OpenArrays(const proto::Source& spec, const proto::Catalog& catalog,
                                   IndexReader& index) {
  return std::make_unique<ArraySource>(spec, catalog, index);
}

}  // namespace seedfeed
