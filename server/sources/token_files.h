// Recognises the files that hold a run of tokens: raw ones, .npy, and llm.c's.
#pragma once

#include <optional>
#include <string>

#include "server/formats/npy.h"
#include "server/storage/input_file.h"

namespace seedfeed {

// Throws unless `name` is that of an integer type.
DType TokenTypeNamed(const std::string& name);

// Finds where a file's tokens start and what type they have. The result has the form of an .npy
// header with one axis, whatever the file's format.
NpyHeader ExamineTokens(const std::string& path, const InputFile& file, std::optional<DType> given);

// Reads `count` tokens from a byte offset, and returns them in this machine's byte order.
const std::byte* ReadTokenRun(const InputFile& file, uint64_t offset, uint64_t count, DType dtype,
                              bool big_endian, Arena& arena);

}  // namespace seedfeed
