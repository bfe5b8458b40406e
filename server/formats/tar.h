#pragma once

#include <functional>
#include <string>
#include <vector>

#include "server/storage/input_file.h"

namespace seedfeed {

struct TarMember {
  std::string name;
  uint64_t offset;  // Where the member's content starts in the archive.
  uint64_t bytes;
  bool readable;  // False for a symbolic link, a sparse file or a device.
};

// Lists every member except folders. Throws if the archive is compressed, damaged or truncated.
std::vector<TarMember> ListTar(const InputFile& file,
                               const std::function<void(const std::string&)>& warn);

}  // namespace seedfeed
