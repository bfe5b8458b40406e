// In a JPEG's scan, each data byte 0xFF is followed by a stuffed zero, and any other byte after
// 0xFF makes a marker. The decoder works on "plain" data, from which both have been removed.
#pragma once

#include "server/image/image.h"

namespace seedfeed::jpeg {

inline constexpr uint8_t kFirstRestartMarker = 0xD0;
inline constexpr uint8_t kRestartMarkers = 8;
inline constexpr uint8_t kEndMarker = 0xD9;

// Copies plain data from `in` to `out`, up to the next marker, and moves both past what it copied.
// `out` needs room for all of `in`. Returns the marker, which is consumed, or 0 at the end of `in`.
uint8_t Unstuff(Bytes& in, uint8_t*& out);

// Returns the number of bytes that plain data takes in the file.
size_t StuffedSize(Bytes plain);

}  // namespace seedfeed::jpeg
