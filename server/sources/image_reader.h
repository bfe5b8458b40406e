#pragma once

#include "server/codecs/decoder.h"
#include "server/sources/image_source.h"

namespace seedfeed {

// Loads the samples of any ImageSource: it takes each image from the cache or decodes it, and runs
// the source's pipeline on it.
class ImageReader : public SourceReader {
 public:
  ImageReader(const ImageSource& source, bool exif, OpenFiles& files);

  void Load(uint64_t item, const Key& key, std::span<std::byte* const> out,
            Workspace& workspace) override;
  void WillNeed(uint64_t item, const Workspace& workspace) override;

 private:
  // Returns the whole image if it is in the cache or has just been added to it. Otherwise returns
  // nothing and leaves decoder_ open on the image, so that only the crop need be decoded.
  std::optional<Image> FetchWhole(const ImageSource::Stored& stored, Workspace& workspace);
  // Decodes all of the open image. Returns nothing if the file turns out to be damaged.
  std::optional<Image> DecodeIfUndamaged();

  const ImageSource& source_;
  bool exif_;
  OpenFiles& files_;
  Decoder decoder_;
  std::string path_;
};

}  // namespace seedfeed
