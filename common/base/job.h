#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "proto/job.pb.h"

namespace seedfeed {

inline constexpr uint32_t kMaxBatchSize = 1 << 24;
inline constexpr uint32_t kMaxPrefetch = 4096;
inline constexpr uint32_t kMaxWorkers = 1024;

// Reads a job's JSON and takes its relative paths from `base`. Ops are checked by the daemon.
proto::Job ParseJob(std::string_view json, const std::filesystem::path& base);

// Throws if the job's numbers are out of range or contradict each other.
void CheckJob(const proto::Job& job);

bool UsesExif(const proto::Source& source);

// The same for two spellings of one pipeline: a default left out, or written in full.
std::string TransformFingerprint(const proto::Source& source);

}  // namespace seedfeed
