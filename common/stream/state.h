// Reads, writes and compares the states that users store. proto/state.proto has the format.
#pragma once

#include <string>
#include <string_view>

#include "proto/control.pb.h"

namespace seedfeed {

// Returns the fields of a state that say which data and order it belongs to. `dataset` is the
// dataset's fingerprint, and `catalog` is null unless it is a native source.
proto::State Identify(const proto::Job& job, uint64_t samples, std::string_view dataset,
                      const proto::Catalog* catalog = nullptr);

std::string FormatState(proto::State state, bool indented = false);

// Reads the JSON that any release has written. Throws if it is not a complete state of this stream
// version.
proto::State ParseState(std::string_view json);

// Throws if a loader with this identity would skip or repeat samples after resuming from `saved`.
// Returns a warning, or an empty string. `epoch` is the main epoch of `saved`, and `between_epochs`
// says that `saved` is not within it.
std::string CheckResumable(const proto::State& saved, const proto::State& identity, uint64_t epoch,
                           bool between_epochs);

}  // namespace seedfeed
