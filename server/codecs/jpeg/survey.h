#pragma once

#include "server/codecs/jpeg/seek_table.h"

namespace seedfeed::jpeg {

// Walks a file's whole scan, which starts at the byte `scan_start`, and notes its seek points.
// `frame` must be supported.
//
// Returns nothing if the scan is at all irregular: if it has a bad code or a run past the end of a
// block, if data is missing or left over, or if a marker is not the one that is due.
std::optional<SeekTable> Survey(const Frame& frame, Bytes file, size_t scan_start, Arena& arena);

}  // namespace seedfeed::jpeg
