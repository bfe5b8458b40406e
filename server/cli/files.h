#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "proto/control.pb.h"

namespace seedfeed {

std::string ReadText(const std::filesystem::path& path);

// Reads a job file. Its relative paths are resolved against the file's own folder.
proto::Job ReadJob(const std::filesystem::path& path);

// After a kill or a power cut at any instant, the file holds the old text or the new.
void WriteAtomically(const std::filesystem::path& path, std::string_view text);

// Throws if anything that was printed to stdout could not be written.
void FlushOutput();

void PrintWarnings(const proto::Catalog& catalog);

}  // namespace seedfeed
