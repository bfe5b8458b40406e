// Builds the catalog of a Mix, a Concat, a slice or a subset from those of its sources. The daemon
// does so for a job file, and the Python client for sources that it has already had scanned.
#pragma once

#include <span>

#include "proto/control.pb.h"

namespace seedfeed {

// Returns "Mix" or "ConcatDataset", for messages.
const char* NameOfJoin(const proto::Source& spec);

// Throws if a Mix or a Concat is empty, holds one of those, or has a setting that belongs to its
// sources. A Mix of named sources may hold a Concat.
void CheckJoin(const proto::Source& spec);

// Throws if the sources' classes contradict each other, or a Mix's weights or length are invalid.
proto::Catalog JoinCatalogs(const proto::Source& spec, std::vector<proto::Catalog> parts);

// Throws if the slice is empty or reaches outside a source of `samples`.
void CheckSlice(const proto::Slice& slice, uint64_t samples);
proto::Catalog SliceCatalog(const proto::Slice& slice, proto::Catalog whole);
// These two throw if the subset names a sample that is not there.
void CheckSubset(std::span<const uint64_t> subset, uint64_t samples);
proto::Catalog SubsetCatalog(std::span<const uint64_t> subset, proto::Catalog whole);

// Adds a phrase to the settings in a catalog's summary.
void AddSetting(std::string_view setting, proto::Catalog& catalog);

}  // namespace seedfeed
