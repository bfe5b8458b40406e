// The source TarShards, which reads WebDataset shards.
#include <algorithm>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "server/formats/webdataset.h"
#include "server/sources/image_source.h"
#include "server/sources/kinds.h"
#include "server/sources/labels.h"
#include "server/storage/patterns.h"

namespace seedfeed {
namespace {

using Shards = Table<FileVersion>;  // A row's text is the shard's path.

struct ShardedImage {
  uint64_t shard;
  uint64_t offset;
  uint64_t bytes;
  int64_t label;
};

std::string ReadLabel(const InputFile& file, const TarMember& member, Arena& arena) {
  constexpr uint64_t kLongest = 4096;
  if (member.bytes > kLongest) Fail("the label {} has over {} bytes", member.name, kLongest);
  arena.Reset();
  const std::span<const uint8_t> bytes = file.Read(member.offset, member.bytes, arena);
  std::string text(Trimmed({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  if (text.empty()) Fail("the label {} is empty", member.name);
  return text;
}

class TarSource : public ImageSource {
 public:
  TarSource(const proto::Source& spec, const proto::Catalog& catalog, IndexReader& index)
      : ImageSource(spec, catalog),
        shards_(index.Next<FileVersion>()),
        images_(index.Next<ShardedImage>()) {}

  std::string Locate(uint64_t item) const override {
    return fmt::format("{} in {}", images_.Text(item), shards_.Text(images_[item].shard));
  }

 private:
  Stored Find(uint64_t item, std::string& /*path*/, OpenFiles& files) const override {
    const ShardedImage& image = images_[item];
    return {image.offset, image.bytes, image.label,
            &files.Open(shards_.Text(image.shard), shards_[image.shard])};
  }

  Shards shards_;
  Table<ShardedImage> images_;
};

}  // namespace

proto::Catalog ScanTarShards(const proto::Source& source, Scanner& scanner) {
  const proto::TarShards& spec = source.tar_shards();
  const bool labelled = !spec.label().empty();
  Shards::Builder shards;
  Table<ShardedImage>::Builder images;
  Labels labels(spec.classes());
  FirstImage first(source);
  Hash hash;
  Arena arena;
  Summarizer summary;
  if (labelled) summary.labels.emplace();
  const std::vector<std::string> paths = FindFiles(spec.paths(), spec.root(), scanner.warnings);
  std::string warning;  // Only the first is given, since the shards are likely to be alike.
  for (const std::string& path : paths) {
    const auto warn = [&](const std::string& text) {
      if (warning.empty()) warning = fmt::format("{}: {}", path, text);
    };
    Within(path, [&] {
      const InputFile file(path.c_str());
      scanner.Saw(file.status());
      const FileVersion version = FileVersion::Of(file, paths.size());
      const std::vector<TarMember> members = ListTar(file, warn);
      hash.Text(FileName(path));
      summary.names.Text(FileName(path));
      for (const TarSample& sample : GroupSamples(members)) {
        const TarMember& image = sample.Pick("image", spec.image());
        if (!labelled && sample.RunsWith(spec.image()) > 1) {
          warn(
              fmt::format("the key {} comes again later with another kind of image, and only {} is "
                          "read; if they are two samples, give them two keys",
                          sample.key, image.name));
        }
        const std::string label =
            labelled ? ReadLabel(file, sample.Pick("label", spec.label()), arena) : "";
        const int64_t id = labelled ? labels.Add(label, images.size()) : 0;
        images.Add({shards.size(), image.offset, image.bytes, id}, image.name);
        hash.Text(image.name).Number(image.bytes).Text(label);
        summary.names.Text(image.name);
        summary.sizes.Number(image.bytes);
        if (labelled) summary.labels->Text(label);
        first.Offer(path, image.offset, image.bytes);
        scanner.found();
      }
      shards.Add(version, path);
    });
  }
  if (!warning.empty()) scanner.warnings.push_back(warning);
  if (images.size() == 0) Fail("the shards {} hold no samples", spec.paths(0));
  proto::Catalog catalog;
  const std::vector<int64_t> numbers = labels.Finish(catalog, hash);
  if (const std::optional<LabelDoubt> doubt = labels.Doubt(numbers)) {
    scanner.warnings.push_back(fmt::format("{}: beside {}: {}", paths[images[doubt->place].shard],
                                           images.Text(doubt->place), doubt->text));
  }
  for (uint64_t i = 0; labelled && i < images.size(); ++i)
    images[i].label = numbers[images[i].label];
  catalog.set_samples(images.size());
  catalog.set_fingerprint(hash.hex());
  first.Describe(labelled, catalog);
  summary.files = paths.size();
  summary.SampleImages(images.size(), [&](uint64_t item) {
    return Summarizer::Place{paths[images[item].shard], images[item].offset, images[item].bytes};
  });
  summary.Write("TarShards", "", catalog);
  scanner.index.Add(std::move(shards));
  scanner.index.Add(std::move(images));
  return catalog;
}

std::unique_ptr<Source> OpenTarShards(const proto::Source& spec, const proto::Catalog& catalog,
                                      IndexReader& index) {
  return std::make_unique<TarSource>(spec, catalog, index);
}

}  // namespace seedfeed
