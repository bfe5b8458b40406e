#pragma once

#include "server/sources/source.h"

namespace seedfeed {

// One folder for each class. Classes and files are numbered as torchvision numbers them.
Scanned ScanImageFolder(const proto::ImageFolder& spec, const ScanProgress& progress);

}  // namespace seedfeed
