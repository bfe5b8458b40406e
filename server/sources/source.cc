#include "server/sources/source.h"

#include "common/base/fail.h"
#include "server/sources/image_files.h"
#include "server/sources/image_folder.h"

namespace seedfeed {
namespace {

const proto::ImageFolder& Folder(const proto::Source& spec) {
  if (!spec.has_image_folder()) Fail("the job names no source that this daemon knows");
  return spec.image_folder();
}

}  // namespace

Scanned Scan(const proto::Source& spec, const ScanProgress& progress) {
  return ScanImageFolder(Folder(spec), progress);
}

google::protobuf::RepeatedPtrField<proto::Field> DeliveredFields(const proto::Source& spec,
                                                                 const proto::Catalog& catalog) {
  Folder(spec);
  return ImageFileFields(spec, catalog);
}

std::unique_ptr<Source> OpenSource(const proto::Source& spec, const proto::Catalog& catalog,
                                   const Fd& index) {
  return OpenImageFiles(spec, {Folder(spec).root(), Folder(spec).exif()}, catalog, index);
}

}  // namespace seedfeed
