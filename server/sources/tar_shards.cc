// The source TarShards, which reads WebDataset shards. A sample is a group of members whose paths
// are equal up to the first dot in the file name.
#include <algorithm>

#include "common/base/fail.h"
#include "common/base/text.h"
#include "server/formats/tar.h"
#include "server/sources/image_source.h"
#include "server/sources/kinds.h"
#include "server/sources/labels.h"
#include "server/storage/patterns.h"

namespace seedfeed {
namespace {

using Shards = Table<uint64_t>;  // Each row is a shard's size, and its text is the shard's path.

struct ShardedImage {
  uint64_t shard;
  uint64_t offset;
  uint64_t bytes;
  int64_t label;
};

struct TarSample {
  // Returns the member that has the first matching extension in a list such as "jpg;png".
  const TarMember& Pick(const char* argument, const std::string& extensions) const {
    for (const std::string& extension : Split(LowerCase(extensions), ';')) {
      const auto found = members.find(extension.substr(extension.starts_with('.') ? 1 : 0));
      if (found == members.end()) continue;
      if (!found->second->readable) Fail("{} is a link or a sparse file", found->second->name);
      return *found->second;
    }
    std::string present;
    for (const auto& member : members) present += " ." + member.first;
    Fail("the sample {} is incomplete: it has{} but nothing for {}='{}'", key, present, argument,
         extensions);
  }

  std::string key;
  std::map<std::string, const TarMember*> members = {};  // The key is the extension.
};

std::vector<TarSample> Group(const std::vector<TarMember>& members) {
  std::vector<TarSample> samples;
  std::map<std::string, size_t> places;
  for (const TarMember& member : members) {
    const std::string_view name = FileName(member.name);
    const size_t dot = name.find('.');
    // This skips hidden files, such as those that macOS adds, and WebDataset's own __metadata__.
    const std::string_view top = std::string_view(member.name).substr(0, member.name.find('/'));
    if (dot == 0 || dot == std::string_view::npos) continue;
    if (top.starts_with("__") && top.ends_with("__")) continue;
    const std::string key = member.name.substr(0, member.name.size() - name.size() + dot);
    const auto [place, fresh] = places.emplace(key, samples.size());
    if (fresh) samples.push_back({key});
    if (!samples[place->second].members.emplace(LowerCase(name.substr(dot + 1)), &member).second) {
      Fail("it has {} twice", member.name);
    }
  }
  return samples;
}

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
        shards_(index.Next<uint64_t>()),
        images_(index.Next<ShardedImage>()) {}

  std::string Locate(uint64_t item) const override {
    return fmt::format("{} in {}", images_.Text(item), shards_.Text(images_[item].shard));
  }

 private:
  Stored Find(uint64_t item, std::string& path) const override {
    const ShardedImage& image = images_[item];
    path = shards_.Text(image.shard);
    try {
      InputFile file(path.c_str());
      file.CheckUnchanged(shards_[image.shard]);
      return {std::move(file), image.offset, image.bytes, image.label};
    } catch (const BadSample& error) {
      throw Error(error.what());  // A missing shard is not one bad sample, so it is not replaced.
    }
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
  for (const std::string& path : FindFiles(spec.paths(), spec.root())) {
    Within(path, [&] {
      const InputFile file(path.c_str());
      scanner.Saw(file.status());
      const std::vector<TarMember> members = ListTar(file);
      hash.Text(FileName(path));
      for (const TarSample& sample : Group(members)) {
        const TarMember& image = sample.Pick("image", spec.image());
        const std::string label =
            labelled ? ReadLabel(file, sample.Pick("label", spec.label()), arena) : "";
        images.Add({shards.size(), image.offset, image.bytes, labelled ? labels.Add(label) : 0},
                   image.name);
        hash.Text(image.name).Number(image.bytes).Text(label);
        first.Offer(path, image.offset, image.bytes);
        scanner.found();
      }
      shards.Add(file.size(), path);
    });
  }
  if (images.size() == 0) Fail("the shards {} hold no samples", spec.paths(0));
  proto::Catalog catalog;
  const std::vector<int64_t> numbers = labels.Finish(catalog, hash);
  for (uint64_t i = 0; labelled && i < images.size(); ++i)
    images[i].label = numbers[images[i].label];
  catalog.set_samples(images.size());
  catalog.set_fingerprint(hash.hex());
  first.Describe(labelled, catalog);
  scanner.index.Add(std::move(shards));
  scanner.index.Add(std::move(images));
  return catalog;
}

std::unique_ptr<Source> OpenTarShards(const proto::Source& spec, const proto::Catalog& catalog,
                                      IndexReader& index) {
  return std::make_unique<TarSource>(spec, catalog, index);
}

}  // namespace seedfeed
