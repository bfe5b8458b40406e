// The index that Megatron-LM keeps beside a file of tokens, as NAME.idx beside NAME.bin. It starts:
//
//   | "MMIDIDX\0\0" | uint64 version, which is 1 | uint8 code of the tokens' type | ...
#pragma once

#include <optional>
#include <string_view>

#include "seedfeed/dtype.h"

namespace seedfeed {

inline constexpr size_t kMegatronHeadBytes = 18;

// `head` is the start of a file. The older form of index, which starts "TNTIDX", counts too.
bool IsMegatronIndex(std::string_view head);

// Returns the tokens' type, or nothing if `head` does not give one. Throws if it is not an integer.
std::optional<DType> MegatronTokenType(std::string_view head);

}  // namespace seedfeed
