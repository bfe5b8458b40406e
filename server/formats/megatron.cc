#include "server/formats/megatron.h"

#include <array>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMappedIndex = "MMIDIDX\0\0\1\0\0\0\0\0\0\0"sv;
constexpr std::string_view kOlderIndex = "TNTIDX\0\0\1\0\0\0\0\0\0\0"sv;

}  // namespace

bool IsMegatronIndex(std::string_view head) {
  return head.starts_with(kMappedIndex.substr(0, 9)) || head.starts_with(kOlderIndex);
}

std::optional<DType> MegatronTokenType(std::string_view head) {
  const std::string_view start = head.starts_with(kOlderIndex) ? kOlderIndex : kMappedIndex;
  if (!head.starts_with(start) || head.size() == start.size()) return std::nullopt;
  // Codes 6 and 7 are floats. Codes 9 and 10 are fairseq's.
  constexpr auto kTypes = std::to_array<std::pair<uint8_t, DType>>({{1, DType::kUint8},
                                                                    {2, DType::kInt8},
                                                                    {3, DType::kInt16},
                                                                    {4, DType::kInt32},
                                                                    {5, DType::kInt64},
                                                                    {8, DType::kUint16},
                                                                    {9, DType::kUint32},
                                                                    {10, DType::kUint64}});
  const auto given = static_cast<uint8_t>(head[start.size()]);
  for (const auto& [code, dtype] : kTypes) {
    if (code == given) return dtype;
  }
  Fail("the type code {} is not that of integers", given);
}

}  // namespace seedfeed
