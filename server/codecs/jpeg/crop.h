#pragma once

#include "server/codecs/jpeg/seek_table.h"

namespace seedfeed::jpeg {

// Decodes the RGB pixels of `box`, which equal libjpeg-turbo's. `data` is the part of the file that
// table.RangeFor(box) names.
//
// Returns nothing if the data and the table disagree, or a coefficient is out of range. Whatever
// the two hold, it stays within their bounds.
std::optional<Image> DecodeCrop(const SeekTable& table, const Box& box, Bytes data, Arena& arena);

}  // namespace seedfeed::jpeg
