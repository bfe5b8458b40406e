#pragma once

#include "server/codecs/jpeg/frame.h"

struct jpeg_decompress_struct;

namespace seedfeed {

// Fills `frame` from a header that libjpeg has read, so that both decoders understand a file in the
// same way. Returns whether Seedfeed's own decoder supports the file.
bool DescribeFrame(const jpeg_decompress_struct& header, jpeg::Frame& frame);

}  // namespace seedfeed
