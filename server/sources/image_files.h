// Labelled images that a FileIndex lists.
#pragma once

#include "server/sources/file_index.h"
#include "server/sources/source.h"

namespace seedfeed {

struct ImageFiles {
  std::string root;  // Of the index's paths.
  bool exif;
};

// Completes a scan: all of the catalog but its classes.
Scanned CatalogImageFiles(const ImageFiles& files, const FileIndex::Builder& index);

google::protobuf::RepeatedPtrField<proto::Field> ImageFileFields(const proto::Source& spec,
                                                                 const proto::Catalog& catalog);

std::unique_ptr<Source> OpenImageFiles(const proto::Source& spec, ImageFiles files,
                                       const proto::Catalog& catalog, const Fd& index);

}  // namespace seedfeed
