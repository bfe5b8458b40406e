#include "server/formats/megatron.h"

#include <array>
#include <bit>

#include "common/base/bytes.h"
#include "common/base/fail.h"

namespace seedfeed {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kMappedIndex = "MMIDIDX\0\0\1\0\0\0\0\0\0\0"sv;
constexpr std::string_view kOlderIndex = "TNTIDX\0\0\1\0\0\0\0\0\0\0"sv;
constexpr uint64_t kHeaderBytes = kMegatronHeadBytes + 2 * sizeof(uint64_t);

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

MegatronIndex::MegatronIndex(std::string_view bytes) {
  if (bytes.starts_with(kOlderIndex)) {
    Fail("it is Megatron's older, 'lazy' form of index; write it again with Megatron-Core");
  }
  const std::string_view magic = kMappedIndex.substr(0, 9);
  if (!magic.starts_with(bytes.substr(0, magic.size()))) Fail("it is not a Megatron index");
  if (bytes.size() < kHeaderBytes)
    Fail("it is cut short at byte {}, within its header", bytes.size());
  const std::optional<DType> dtype = MegatronTokenType(bytes);
  if (!dtype) Fail("its version is {}, not 1", ElementAt<uint64_t>(bytes.data() + magic.size(), 0));
  dtype_ = *dtype;
  shift_ = std::countr_zero(SizeOf(dtype_));
  sequences_ = ElementAt<uint64_t>(bytes.data() + kMegatronHeadBytes, 0);
  bounds_ = ElementAt<uint64_t>(bytes.data() + kMegatronHeadBytes, 1);
  const __uint128_t size = kHeaderBytes + __uint128_t{sequences_} * 12 + __uint128_t{bounds_} * 8;
  if (bytes.size() != size && bytes.size() != size + sequences_) {
    Fail("it {} at byte {}, but its {} sequences and {} document bounds take {} bytes",
         bytes.size() < size ? "is cut short" : "ends", bytes.size(), sequences_, bounds_, size);
  }
  sizes_ = bytes.data() + kHeaderBytes;
  first_bytes_ = sizes_ + sequences_ * sizeof(int32_t);
  first_sequences_ = first_bytes_ + sequences_ * sizeof(int64_t);
  if (marks_documents()) {
    const auto first = ElementAt<int64_t>(first_sequences_, 0);
    const auto last = ElementAt<int64_t>(first_sequences_, bounds_ - 1);
    if (first != 0 || std::cmp_not_equal(last, sequences_)) {
      Fail("its documents run from sequence {} up to {}, but it has {}", first, last, sequences_);
    }
  }
  if (sequences_ == 0) return;
  const auto last_size = ElementAt<int32_t>(sizes_, sequences_ - 1);
  const uint64_t last_start = FirstByte(sequences_ - 1);
  if (FirstByte(0) != 0) Fail("its first sequence starts at byte {}, not 0", FirstByte(0));
  if (last_size < 0 || last_start > uint64_t{1} << 62 || last_start % SizeOf(dtype_) != 0) {
    Fail("its last sequence has {} tokens and starts at byte {}", last_size, last_start);
  }
  bytes_of_tokens_ = last_start + (static_cast<uint64_t>(last_size) << shift_);
}

uint64_t MegatronIndex::FirstByte(uint64_t sequence) const {
  return sequence < sequences_ ? ElementAt<uint64_t>(first_bytes_, sequence) : bytes_of_tokens_;
}

MegatronIndex::Extent MegatronIndex::Document(uint64_t number) const {
  const auto bound = [&](uint64_t it) {
    return marks_documents() ? ElementAt<uint64_t>(first_sequences_, it) : it;
  };
  const uint64_t first = bound(number);
  const uint64_t end = bound(number + 1);
  if (first > end || end > sequences_) {
    Fail("document {} runs from sequence {} up to {}, of {}", number, static_cast<int64_t>(first),
         static_cast<int64_t>(end), sequences_);
  }
  const uint64_t start = FirstByte(first);
  uint64_t at = start;
  for (uint64_t sequence = first; sequence < end; ++sequence) {
    const auto size = ElementAt<int32_t>(sizes_, sequence);
    const uint64_t next = FirstByte(sequence + 1);
    if (size < 0 || next < at || next - at != static_cast<uint64_t>(size) << shift_) {
      Fail(
          "sequence {}, of document {}, has {} tokens from byte {}, but the next starts at byte {}",
          sequence, number, size, static_cast<int64_t>(at), static_cast<int64_t>(next));
    }
    at = next;
  }
  if (at > bytes_of_tokens_ || start >> shift_ << shift_ != start) {
    Fail("document {} has the bytes from {} up to {}, which are not among the tokens", number,
         start, at);
  }
  return {start >> shift_, (at - start) >> shift_};
}

void WriteMegatronIndex(std::span<const int32_t> lengths,
                        const std::function<void(std::string_view)>& write) {
  write(kMappedIndex);
  write("\1");
  write(BytesOfAll(std::array<uint64_t, 2>{lengths.size(), lengths.size() + 1}));
  write(BytesOfAll(lengths));
  int64_t start = 0;
  for (const int32_t length : lengths) write(BytesOfOne(std::exchange(start, start + length)));
  for (uint64_t bound = 0; bound <= lengths.size(); ++bound) write(BytesOfOne(bound));
}

}  // namespace seedfeed
