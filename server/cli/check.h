#pragma once

#include <optional>
#include <string>

#include "seedfeed/loader.h"

namespace seedfeed {

// Runs `seedfeed check` on a job file or an image folder. Returns the exit status.
int CheckDataset(const std::string& path, std::optional<int64_t> vocabulary,
                 const LoaderOptions& options);

}  // namespace seedfeed
