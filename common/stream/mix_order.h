#pragma once

#include <span>

#include "common/stream/order.h"

namespace seedfeed {

namespace proto {
class Mix;
}

// Draws on sources of the given sizes by quota (docs/stream.md, "Orders"). Throws on bad weights.
std::unique_ptr<Order> MakeMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                    bool shuffle);

}  // namespace seedfeed
