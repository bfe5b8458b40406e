// The source ImageList: a CSV manifest with a header row, and one row for each image.
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "server/formats/csv.h"
#include "server/sources/image_source.h"
#include "server/sources/kinds.h"
#include "server/sources/labels.h"

namespace seedfeed {
namespace {

using Cells = std::span<const std::string>;

std::string RootOf(const proto::ImageList& spec) {
  return spec.has_root() ? spec.root() : std::filesystem::path(spec.csv()).parent_path().native();
}

// Returns the columns that have exactly this name. If there are none, it returns those whose names
// differ only in letter case and outer spaces.
std::vector<size_t> ColumnsNamed(Cells header, const std::string& name) {
  std::vector<size_t> exact;
  std::vector<size_t> close;
  for (size_t i = 0; i < header.size(); ++i) {
    if (header[i] == name) exact.push_back(i);
    if (LowerCase(Trimmed(header[i])) == LowerCase(name)) close.push_back(i);
  }
  return exact.empty() ? close : exact;
}

// Chooses the delimiter that makes `column` appear in the header or, if none does, the one that
// gives the most columns.
char DelimiterOf(std::string_view text, const std::string& column) {
  std::pair<size_t, char> best{0, ','};
  for (const char delimiter : {',', '\t', ';'}) {
    try {
      ReadCsv(text, delimiter, [&](Cells header, uint64_t /*line*/) {
        const size_t merit = ColumnsNamed(header, column).empty() ? header.size() : SIZE_MAX;
        if (merit > best.first) best = {merit, delimiter};
        return false;
      });
    } catch (const Error&) {
      continue;
    }
  }
  return best.second;
}

size_t Column(Cells header, const char* argument, const std::string& name) {
  const std::vector<size_t> columns = ColumnsNamed(header, name);
  if (columns.size() > 1) Fail("the header has the column '{}' twice", name);
  if (columns.empty()) {
    Fail("the header has no column '{}', only '{:.300}'; name the right one with {}=", name,
         fmt::format("{}", fmt::join(header, "', '")), argument);
  }
  return columns[0];
}

bool Padded(std::string_view cell) {
  return std::ranges::any_of(
      std::array{" ", "\t", "\n", "\r", "\u00A0"},
      [cell](const char* space) { return cell.starts_with(space) || cell.ends_with(space); });
}

class ManifestScan {
 public:
  ManifestScan(const proto::Source& source, Scanner& scanner)
      : spec_(source.image_list()),
        scanner_(scanner),
        root_(RootOf(spec_)),
        labels_(spec_.classes()),
        first_(source) {}

  proto::Catalog Run() {
    std::string text = DecodeText(InputFile(spec_.csv().c_str()).Head(UINT64_MAX));
    // A first line such as "sep=;" tells Excel the delimiter, and is skipped.
    if (text.starts_with("sep=")) text.erase(0, text.find_first_of("\r\n"));
    ReadCsv(text, DelimiterOf(text, spec_.path()), [this](Cells cells, uint64_t line) {
      header_.empty() ? ReadHeader(cells) : ReadRow(cells, line);
      return true;
    });
    if (files_.size() == 0) Fail("it lists no images");
    if (!any_exists_) Fail("none of its files exists, such as {}; is root right?", missing_);
    proto::Catalog catalog;
    const std::vector<int64_t> numbers = labels_.Finish(catalog, hash_);
    if (const std::optional<LabelDoubt> doubt = labels_.Doubt(numbers)) {
      scanner_.warnings.push_back(
          fmt::format("{}: line {}: {}", spec_.csv(), doubt->place, doubt->text));
    }
    for (uint64_t i = 0; label_ && i < files_.size(); ++i)
      files_[i].label = numbers[files_[i].label];
    catalog.set_samples(files_.size());
    catalog.set_fingerprint(hash_.hex());
    first_.Describe(label_.has_value(), catalog);
    FinishImageFiles("ImageList", root_, std::move(files_), summary_, catalog, scanner_);
    return catalog;
  }

 private:
  void ReadHeader(Cells header) {
    header_.assign(header.begin(), header.end());
    path_ = Column(header, "path", spec_.path());
    if (spec_.label().empty()) return;
    label_ = Column(header, "label", spec_.label());
    summary_.labels.emplace();
  }

  void ReadRow(Cells cells, uint64_t line) {
    if (std::ranges::equal(cells, header_)) Fail("it repeats the header");
    if (cells.size() != header_.size()) {
      Fail("it has {} cells, and the header has {}", cells.size(), header_.size());
    }
    const std::string& path = cells[path_];
    const std::string_view label = label_ ? cells[*label_] : std::string_view();
    if (path.empty()) Fail("the path is empty");
    if (label_ && label.empty()) Fail("the label is empty");
    if (Padded(label)) Fail("the label '{}' starts or ends with a space", label);

    // A missing file still gets an index, and fails when it is loaded.
    const std::string full = path.starts_with('/') ? path : root_ + "/" + path;
    struct stat status {};
    if (stat(full.c_str(), &status) == 0) {
      any_exists_ = true;
      first_.Offer(full);
    } else if (errno != ENOENT && errno != ENOTDIR && errno != ELOOP) {
      FailErrno("cannot examine {}", full);
    } else if (Padded(path)) {
      Fail("the path '{}' starts or ends with a space, and there is no such file", path);
    } else if (missing_.empty()) {
      missing_ = full;
    }
    files_.Add({label_ ? labels_.Add(label, line) : 0, ImageVersion(status)}, path);
    summary_.names.Text(path);
    summary_.sizes.Number(status.st_size);
    if (label_) summary_.labels->Text(label);
    hash_.Text(path).Number(status.st_size).Text(label);
    scanner_.Saw(status);
    scanner_.found();
  }

  const proto::ImageList& spec_;
  Scanner& scanner_;
  std::string root_;
  std::vector<std::string> header_;
  size_t path_ = 0;
  std::optional<size_t> label_;
  Labels labels_;
  FirstImage first_;
  ImageFiles::Builder files_;
  Hash hash_;
  Summarizer summary_;
  bool any_exists_ = false;
  std::string missing_;
};

}  // namespace

proto::Catalog ScanImageList(const proto::Source& spec, Scanner& scanner) {
  return Within(spec.image_list().csv(), [&] { return ManifestScan(spec, scanner).Run(); });
}

std::unique_ptr<Source> OpenImageList(const proto::Source& spec, const proto::Catalog& catalog,
                                      IndexReader& index) {
  return OpenImageFiles(spec, catalog, RootOf(spec.image_list()), index);
}

}  // namespace seedfeed
