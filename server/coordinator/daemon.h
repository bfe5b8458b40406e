#pragma once

#include <cstdint>
#include <filesystem>

namespace seedfeed {

// Serves any number of clients until SIGTERM or SIGINT.
void ServeShared(const std::filesystem::path& socket, uint32_t workers);

// Serves the one client whose socket this process was started with, until that client goes.
void ServePrivate(uint32_t workers);

}  // namespace seedfeed
