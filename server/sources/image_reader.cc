#include "server/sources/image_reader.h"

#include <algorithm>
#include <climits>

#include "common/base/fail.h"
#include "server/cache/image_cache.h"
#include "server/cache/seek_cache.h"

namespace seedfeed {
namespace {

// For a smaller image, making the own decoder's lookup tables takes longer than they save.
constexpr int kFewestOwnPixels = 40 * 40;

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

// Reads parts of a stored image while it is being decoded, and counts that time as reading.
class StoredRanges : public RangeReader {
 public:
  StoredRanges(const ImageSource::Stored& stored, Workspace& workspace)
      : stored_(stored), workspace_(workspace) {}

  Bytes Read(jpeg::ByteRange range) override {
    const Bytes bytes =
        stored_.file().Read(stored_.offset + range.offset, range.bytes, workspace_.arena);
    workspace_.trace.Lap(kReadStage);
    return bytes;
  }

 private:
  const ImageSource::Stored& stored_;
  Workspace& workspace_;
};

}  // namespace

ImageReader::ImageReader(const ImageSource& source, bool exif, OpenFiles& files)
    : source_(source), exif_(exif), files_(files) {
  path_.reserve(PATH_MAX);
}

ImageReader::Known ImageReader::Recall(const ImageSource::Stored& stored,
                                       Workspace& workspace) const {
  // The id includes the path, because some file systems give one inode number to several files.
  Known known{{stored.file(), stored.offset, Hash().Text(path_).Number(stored.bytes).value()}};
  if (workspace.seek_cache == nullptr) return known;
  if (const auto bytes = workspace.seek_cache->Find(known.id, workspace.arena)) {
    known.table = jpeg::SeekTable::Parse(*bytes, stored.bytes);
    known.irregular = bytes->empty();
  }
  return known;
}

void ImageReader::Run(LazyImage& image, const Request& request) const {
  Workspace& workspace = request.workspace;
  source_.pipeline()->Run(image, request.key, workspace.arena, workspace.trace, request.out);
}

bool ImageReader::RunFromCache(const Request& request) const {
  const auto& [stored, key, workspace, out] = request;
  if (workspace.cache == nullptr) return false;
  const std::optional<Image> found = workspace.cache->Find({stored.file(), stored.offset, exif_});
  ++(found ? workspace.trace.stats.cache_hits : workspace.trace.stats.cache_misses);
  if (!found) return false;
  workspace.trace.Lap(kReadStage);
  CachedImage cached(*found, workspace.arena);
  Run(cached, request);
  return true;
}

bool ImageReader::RunFromTable(const jpeg::SeekTable& table, const Request& request) {
  Workspace& workspace = request.workspace;
  StoredRanges ranges(request.stored, workspace);
  decoder_.Open(table, ranges, exif_, workspace.arena);
  workspace.trace.Lap(kReadStage);
  try {
    Run(decoder_, request);
  } catch (const SeekTableMismatch&) {
    workspace.trace.Lap(kDecodeStage);
    return false;
  }
  ++workspace.trace.seek_decodes;
  return true;
}

std::optional<Image> ImageReader::DecodeIfUndamaged() {
  try {
    const Image whole = decoder_.Read(Box::Whole(decoder_.size()));
    return decoder_.clean() ? std::optional(whole) : std::nullopt;
  } catch (const BadSample&) {
    return std::nullopt;
  }
}

void ImageReader::RunFromFile(const Known& known, const Request& request) {
  const ImageSource::Stored& stored = request.stored;
  Workspace& workspace = request.workspace;
  const Bytes bytes = StoredRanges(stored, workspace).Read({0, stored.bytes});
  const auto open = [&] {
    decoder_.Open(bytes, exif_, workspace.arena);
    const bool tiny = int64_t{decoder_.size().height} * decoder_.size().width < kFewestOwnPixels;
    if (known.irregular || tiny) decoder_.LeaveToLibjpeg();
    workspace.trace.Lap(kDecodeStage);
  };
  open();
  if (workspace.cache != nullptr && known.id.settled && workspace.cache->HasRoom(decoder_.size())) {
    if (const std::optional<Image> whole = DecodeIfUndamaged()) {
      workspace.cache->Insert({stored.file(), stored.offset, exif_}, *whole, workspace.arena);
      workspace.trace.Lap(kDecodeStage);
      CachedImage cached(*whole, workspace.arena);
      return Run(cached, request);
    }
    // A damaged file is not cached: libjpeg recovers differently for a crop than for a whole image.
    open();
  }
  Run(decoder_, request);
  if (workspace.seek_cache == nullptr || !known.id.settled) return;
  // An empty record marks an irregular file, which then goes straight to libjpeg.
  if (decoder_.irregular()) workspace.seek_cache->Insert(known.id, {});
  if (decoder_.seek_table()) workspace.seek_cache->Insert(known.id, decoder_.seek_table()->bytes());
  workspace.trace.Lap(kDecodeStage);
}

void ImageReader::Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
                       Workspace& workspace) {
  ImageSource::Stored stored = source_.Find(item, path_, files_);
  const Request request{stored, key, workspace, out[0]};
  if (!RunFromCache(request)) {
    const Known known = Recall(stored, workspace);
    if (!known.table || !RunFromTable(*known.table, request)) RunFromFile(known, request);
  }
  if (out.size() > 1) std::memcpy(out[1], &stored.label, sizeof stored.label);
  if (!stored.own || std::ranges::count(workspace.mended, key.index, &Sample::index) > 0) return;
  // This comes last, so that a file which has been damaged since the scan is a bad sample.
  stored.own->Refresh();
  stored.version->Check(stored.own->status());
}

void ImageReader::WillNeed(uint64_t item, const Key& key, Workspace& workspace) {
  const ImageSource::Stored stored = source_.Find(item, path_, files_);
  if (workspace.cache != nullptr && workspace.cache->Find({stored.file(), stored.offset, exif_})) {
    return;
  }
  jpeg::ByteRange range{0, stored.bytes};
  if (const Known known = Recall(stored, workspace); known.table) {
    StoredRanges ranges(stored, workspace);
    decoder_.Open(*known.table, ranges, exif_, workspace.arena);
    const std::optional<Box> box =
        source_.pipeline()->NeededBox(decoder_.size(), key, workspace.arena);
    if (!box) return;
    range = decoder_.RangeFor(*box);
  }
  stored.file().WillNeed(stored.offset + range.offset, range.bytes);
}

}  // namespace seedfeed
