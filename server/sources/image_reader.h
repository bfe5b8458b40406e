#pragma once

#include "server/cache/image_id.h"
#include "server/codecs/decoder.h"
#include "server/sources/image_source.h"

namespace seedfeed {

// Loads the samples of any ImageSource, and runs the source's pipeline on each image. It gets the
// pixels in the cheapest way that it can: from the image cache, from part of the file by its seek
// table, or from the whole file.
class ImageReader : public SourceReader {
 public:
  ImageReader(const ImageSource& source, bool exif, OpenFiles& files);

  void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
            Workspace& workspace) override;
  void WillNeed(uint64_t item, const Key& key, Workspace& workspace) override;

 private:
  // The sample that is being loaded.
  struct Request {
    const ImageSource::Stored& stored;
    const Key& key;
    Workspace& workspace;
    std::byte* out;
  };
  // What earlier decodes of an image have found.
  struct Known {
    ImageId id;
    std::optional<jpeg::SeekTable> table = {};
    bool irregular = false;
  };

  Known Recall(const ImageSource::Stored& stored, Workspace& workspace) const;
  void Run(LazyImage& image, const Request& request) const;
  // These two return false if they could not write the sample's image.
  bool RunFromCache(const Request& request) const;
  bool RunFromTable(const jpeg::SeekTable& table, const Request& request);
  // Adds the image to the image cache if that has room, and otherwise to the seek cache.
  void RunFromFile(const Known& known, const Request& request);
  // Decodes all of the open image. Returns nothing if the file turns out to be damaged.
  std::optional<Image> DecodeIfUndamaged();

  const ImageSource& source_;
  bool exif_;
  OpenFiles& files_;
  Decoder decoder_;
  std::string path_;
};

}  // namespace seedfeed
