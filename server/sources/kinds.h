// The kinds of source, a file for each. The scan writes tables to the index and returns the
// catalog; opening reads the same tables in the same order.
#pragma once

#include "server/sources/source.h"

namespace seedfeed {

proto::Catalog ScanSource(const proto::Source& spec, Scanner& scanner);

proto::Catalog ScanImageFolder(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanImageList(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanTarShards(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanArrays(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanTokens(const proto::Source& spec, Scanner& scanner);
proto::Catalog ScanMix(const proto::Source& spec, Scanner& scanner);

using Opener = std::unique_ptr<Source>(const proto::Source& spec, const proto::Catalog& catalog,
                                       IndexReader& index);
Opener OpenImageFolder, OpenImageList, OpenTarShards, OpenArrays, OpenTokens, OpenMix;

}  // namespace seedfeed
