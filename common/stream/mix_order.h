#pragma once

#include <span>

#include "common/stream/order.h"

namespace seedfeed {

namespace proto {
class Mix;
}

// Returns the order of a Mix whose sources have the given sizes (docs/stream.md, "Orders"). Throws
// if the weights are invalid.
std::unique_ptr<Order> MakeMixOrder(const proto::Mix& mix, std::span<const uint64_t> sizes,
                                    bool shuffle);

}  // namespace seedfeed
