#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace seedfeed {

// Returns the text of each run of tokens, as a JSON string. The work is done by the `tokenizers`
// library, in the Python that SEEDFEED_PYTHON names, or else in python3.
std::vector<std::string> Detokenize(const std::string& tokenizer,
                                    const std::vector<std::span<const int64_t>>& runs);

}  // namespace seedfeed
