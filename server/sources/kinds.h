// Each kind of source has one file, which defines two functions. The scan function writes tables to
// the index and returns the catalog. The open function reads the same tables in the same order.
#pragma once

#include "server/sources/source.h"

namespace seedfeed {

// Scans a source of any kind. A Mix calls this for each of its parts.
proto::Catalog ScanSource(const proto::Source& spec, Scanner& scanner);

proto::Catalog ScanImageFolder(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanImageList(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanTarShards(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanArrays(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanTokens(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanImages(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanCoco(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanDocuments(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanPacked(const proto::Source& spec, Scanner& scanner);
// A Mix and a Concat differ only in their order, so they share this and OpenJoin.
proto::Catalog ScanJoin(const proto::Source& spec, Scanner& scanner);

using Opener = std::unique_ptr<Source>(const proto::Source& spec, const proto::Catalog& catalog,
                                       IndexReader& index, Stacking stacking);
Opener OpenImageFolder, OpenImageList, OpenTarShards, OpenArrays, OpenTokens, OpenImages, OpenCoco,
    OpenDocuments, OpenPacked, OpenJoin;

// Returns the samples of `whole` that a checked slice names.
std::unique_ptr<Source> OpenSlice(const proto::Slice& slice, std::unique_ptr<Source> whole);
// Returns those that a subset names. `samples` is the length of `whole`.
std::unique_ptr<Source> OpenSubset(SubsetTable subset, uint64_t samples,
                                   std::unique_ptr<Source> whole);

}  // namespace seedfeed
