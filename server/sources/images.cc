// The source Images: a list of files or a flat folder, with columns that the job holds itself.
#include <filesystem>
#include <map>

#include "common/base/dtypes.h"
#include "common/base/fail.h"
#include "server/sources/folder_walker.h"
#include "server/sources/image_files.h"
#include "server/sources/kinds.h"
#include "server/sources/labels.h"
#include "server/storage/remote/store.h"

namespace seedfeed {
namespace {

// The folder's own name is then no part of the fingerprint, so the folder may move.
std::string RootOfImages(const proto::Images& spec) {
  return spec.has_folder() ? JoinPath(spec.root(), spec.folder()) : spec.root();
}

std::string StemOf(std::string_view path) { return std::filesystem::path(BaseName(path)).stem(); }

class ImagesScan {
 public:
  ImagesScan(const proto::Source& source, Scanner& scanner)
      : source_(source),
        spec_(source.images()),
        scanner_(scanner),
        root_(RootOfImages(spec_)),
        images_(source, root_, /*masks=*/false, hash_, summary_, scanner) {}

  proto::Catalog Run() {
    if (spec_.has_folder() == spec_.has_paths()) Fail("it needs either paths or a folder");
    const NewColumn paths =
        spec_.has_folder() ? ListFolder(root_) : NewColumn::Given(spec_.paths(), "paths", scanner_);
    RequirePaths(paths);
    const uint64_t rows = paths.rows();
    if (rows == 0) Fail("it lists no images");
    std::vector<NewColumn> columns;
    for (const proto::Values& values : spec_.columns()) {
      const uint64_t own =
          columns.emplace_back(NewColumn::Given(values, values.name(), scanner_)).rows();
      if (own != rows)
        Fail("the column '{}' has {} rows, but there are {} images", values.name(), own, rows);
    }
    FindListedObjects(root_, rows, [&](uint64_t row) { return paths.Row(row); });
    for (uint64_t row = 0; row < rows; ++row) {
      const auto [version, text] = AtRow(row, [&] { return images_.Examine(paths.Row(row)); });
      files_.Add({0, version}, text);
      scanner_.found(1);
    }
    images_.CheckAnyExists();
    for (NewColumn& column : columns) {
      if (column.field.name() == "mask") column = ListedMasks(column);
      if (IsClassColumn(column.field)) column = NumberLabels(column);
    }
    if (!spec_.classes().empty() && catalog_.classes().empty()) {
      catalog_.mutable_classes()->Add(spec_.classes().begin(), spec_.classes().end());
    }
    if (spec_.has_mask_folder()) columns.insert(columns.begin(), MasksByStem(paths));
    DescribeSamples(rows, images_.first(), std::move(columns), hash_, summary_, catalog_, scanner_);
    FinishImageFiles("Images", root_, std::move(files_), summary_, catalog_, scanner_);
    return catalog_;
  }

 private:
  template <typename Action>
  static std::invoke_result_t<Action> AtRow(uint64_t row, const Action& action) {
    try {
      return action();
    } catch (const Error& error) {
      Fail("row {}: {}", row, error.what());
    }
  }

  static void RequirePaths(const NewColumn& column) {
    if (column.field.kind() == proto::Field::ARRAY) {
      Fail("'{}' must be paths, not {}", column.field.name(), DescribeType(column.field));
    }
  }

  static bool IsClassColumn(const proto::Field& field) {
    return field.name() == "label" && (field.kind() == proto::Field::TEXT ||
                                       (field.shape().empty() && IsInteger(DType{field.dtype()})));
  }

  NewColumn ListFolder(const std::string& folder) {
    Scanner unheard;  // The files are counted when they are examined.
    const Walker::Listing listing = Walker(folder, unheard).Enter("");
    scanner_.storage.mutable_witnesses()->MergeFrom(unheard.storage.witnesses());
    if (listing.images.empty()) {
      Fail("{} has no images{}", folder,
           listing.folders.empty() ? "" : " outside its folders; ImageFolder reads those");
    }
    if (!listing.folders.empty()) {
      scanner_.warnings.push_back(
          fmt::format("only the images directly in {} are read, and none in its folder {}", folder,
                      listing.folders[0]));
    }
    NewColumn names{MakeField("paths", DType::kUint8, {kVaries}, proto::Field::TEXT)};
    for (const Walker::File& file : listing.images) {
      names.Add(file.name);
      if (file.object) Store::Current()->Remember(JoinPath(folder, file.name), file.object);
    }
    return names;
  }

  NewColumn ListedMasks(const NewColumn& paths) {
    RequirePaths(paths);
    FindListedObjects(spec_.root(), paths.rows(), [&](uint64_t row) { return paths.Row(row); });
    ListedFiles masks(source_, spec_.root(), /*masks=*/true, hash_, summary_, scanner_);
    for (uint64_t row = 0; row < paths.rows(); ++row)
      AtRow(row, [&] { masks.AddMask(paths.Row(row)); });
    return masks.TakeMasks();
  }

  NewColumn MasksByStem(const NewColumn& paths) {
    const std::string folder = JoinPath(spec_.root(), spec_.mask_folder());
    const NewColumn names = ListFolder(folder);
    std::multimap<std::string, std::string_view> by_stem;
    for (uint64_t i = 0; i < names.rows(); ++i) by_stem.emplace(StemOf(names.Row(i)), names.Row(i));
    ListedFiles masks(source_, folder, /*masks=*/true, hash_, summary_, scanner_);
    for (uint64_t row = 0; row < paths.rows(); ++row) {
      const auto [first, end] = by_stem.equal_range(StemOf(paths.Row(row)));
      if (std::distance(first, end) > 1) {
        Fail("both {} and {} in {} could be the mask of {}", first->second,
             std::next(first)->second, folder, paths.Row(row));
      }
      masks.AddMask(first != end ? first->second : "");
    }
    return Within(
        fmt::format("a mask in {} must have its image's name, but for the extension", folder),
        [&] { return masks.TakeMasks(); });
  }

  // Labels are numbered as a manifest's are.
  NewColumn NumberLabels(const NewColumn& given) {
    std::vector<int64_t> integers(given.field.kind() == proto::Field::TEXT ? 0 : files_.size());
    if (!integers.empty()) {
      WidenIntegers(given.bytes().data.data(), DType{given.field.dtype()}, integers.size(),
                    integers.data());
    }
    Labels labels(spec_.classes());
    summary_.labels.emplace();
    for (uint64_t row = 0; row < files_.size(); ++row) {
      const std::string text =
          integers.empty() ? std::string(given.Row(row)) : std::to_string(integers[row]);
      files_[row].label = AtRow(row, [&] {
        if (text.empty()) Fail("the label is missing");
        return labels.Add(text, row);
      });
      hash_.Text(text);
      summary_.labels->Text(text);
    }
    const std::vector<int64_t> numbers = labels.Finish(catalog_, hash_);
    if (const std::optional<LabelDoubt> doubt = labels.Doubt(numbers)) {
      scanner_.warnings.push_back(fmt::format("row {}: {}", doubt->place, doubt->text));
    }
    for (uint64_t row = 0; row < files_.size(); ++row)
      files_[row].label = numbers[files_[row].label];
    return LabelColumn();
  }

  const proto::Source& source_;
  const proto::Images& spec_;
  Scanner& scanner_;
  std::string root_;
  Hash hash_;
  Summarizer summary_;
  ListedFiles images_;
  ImageFiles::Builder files_;
  proto::Catalog catalog_;
};

}  // namespace

proto::Catalog ScanImages(const proto::Source& spec, Scanner& scanner) {
  return Within("Images", [&] { return ImagesScan(spec, scanner).Run(); });
}

std::unique_ptr<Source> OpenImages(const proto::Source& spec, const proto::Catalog& catalog,
                                   IndexReader& index, Stacking stacking) {
  const proto::Images& images = spec.images();
  // A mask folder that is not set is empty, and so adds nothing to the root.
  return std::make_unique<ImageFileSource>(spec, catalog, RootOfImages(images), index, stacking,
                                           JoinPath(images.root(), images.mask_folder()));
}

}  // namespace seedfeed
