#pragma once

#include <string>
#include <vector>

#include "server/storage/input_file.h"

namespace seedfeed {

struct TarMember {
  std::string name;
  uint64_t offset;  // Of its bytes in the archive.
  uint64_t bytes;
  bool readable;  // False for a symbolic link, a sparse file or a device.
};

// All but the folders. Throws if the archive is compressed, damaged or cut short.
std::vector<TarMember> ListTar(const InputFile& file);

}  // namespace seedfeed
