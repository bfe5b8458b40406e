// Decides whether a saved index is that of a source.
#pragma once

#include "server/sources/scanner.h"

namespace seedfeed {

// Calls `visit` with a source, and then with each source within it.
void VisitSources(proto::Source& spec, const std::function<void(proto::Source&)>& visit);

// Returns all that a source's scan depends on, with each path in one spelling, and with digests in
// place of long values. It has no secret. It takes the source's values from the scanner's `given`.
proto::Source IdentityOf(proto::Source spec, Scanner& scanner);

// Hashes the names of the files that a source's patterns matched when it was scanned.
uint64_t DigestOfMatches(const proto::Storage& storage);
// Does the same for the files that they match now.
uint64_t DigestOfMatches(proto::Source spec);

// Throws, naming a difference, unless a source has this identity. Only if its patterns are spelt in
// another way are they expanded, and compared with the digest.
void CheckSameSource(proto::Source identity, uint64_t matches, const proto::Source& spec,
                     Scanner& scanner);

}  // namespace seedfeed
