#include "server/sources/image_reader.h"

#include <algorithm>
#include <climits>

#include "common/base/fail.h"
#include "server/cache/image_cache.h"

namespace seedfeed {
namespace {

// An image in the cache. Other workers read it too, so an op that changes pixels gets a copy.
class CachedImage : public LazyImage {
 public:
  CachedImage(const Image& whole, Arena& arena) : whole_(whole), arena_(arena) {}
  Size size() const override { return whole_.size(); }
  Image Read(const Box& box) override { return Peek(box).Copy(arena_); }
  Image Peek(const Box& box) override { return whole_.Crop(box); }

 private:
  Image whole_;
  Arena& arena_;
};

}  // namespace

ImageReader::ImageReader(const ImageSource& source, bool exif, OpenFiles& files)
    : source_(source), exif_(exif), files_(files) {
  path_.reserve(PATH_MAX);
}

std::optional<Image> ImageReader::DecodeIfUndamaged() {
  try {
    const Image whole = decoder_.Read(Box::Whole(decoder_.size()));
    return decoder_.clean() ? std::optional(whole) : std::nullopt;
  } catch (const BadSample&) {
    return std::nullopt;
  }
}

std::optional<Image> ImageReader::FetchWhole(const ImageSource::Stored& stored,
                                             Workspace& workspace) {
  auto& [trace, cache, mended, arena] = workspace;
  std::optional<ImageId> id;
  if (cache != nullptr) {
    const std::optional<Image> found = cache->Find(id.emplace(stored.file(), stored.offset, exif_));
    ++(found ? trace.stats.cache_hits : trace.stats.cache_misses);
    trace.Lap(kReadStage);
    if (found) return found;
  }
  const Bytes bytes = stored.file().Read(stored.offset, stored.bytes, arena);
  trace.Lap(kReadStage);
  decoder_.Open(bytes, exif_, arena);
  if (!id || !id->settled || !cache->HasRoom(decoder_.size())) return std::nullopt;
  const std::optional<Image> whole = DecodeIfUndamaged();
  if (whole) {
    cache->Insert(*id, *whole, arena);
  } else {
    // A damaged file is not cached: libjpeg recovers differently for a crop than for a whole image.
    decoder_.Open(bytes, exif_, arena);
  }
  return whole;
}

void ImageReader::Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
                       Workspace& workspace) {
  ImageSource::Stored stored = source_.Find(item, path_, files_);
  const std::optional<Image> whole = FetchWhole(stored, workspace);
  workspace.trace.Lap(kDecodeStage);
  CachedImage cached(whole.value_or(Image()), workspace.arena);
  LazyImage& image = whole ? static_cast<LazyImage&>(cached) : decoder_;
  source_.pipeline()->Run(image, key, workspace.arena, workspace.trace, out[0]);
  if (out.size() > 1) std::memcpy(out[1], &stored.label, sizeof stored.label);
  if (!stored.own || std::ranges::count(workspace.mended, key.index, &Sample::index) > 0) return;
  // This comes last, so that a file which has been damaged since the scan is a bad sample.
  stored.own->Refresh();
  stored.version->Check(stored.own->status());
}

void ImageReader::WillNeed(uint64_t item, const Workspace& workspace) {
  const ImageSource::Stored stored = source_.Find(item, path_, files_);
  if (workspace.cache == nullptr || !workspace.cache->Find({stored.file(), stored.offset, exif_})) {
    stored.file().WillNeed(stored.offset, stored.bytes);
  }
}

}  // namespace seedfeed
