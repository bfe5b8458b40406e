// The index that Megatron-LM keeps beside a file of tokens, as NAME.idx beside NAME.bin:
//
//   | "MMIDIDX\0\0" | uint64 version, which is 1 | uint8 code of the tokens' type |
//   | uint64 sequences | uint64 bounds | int32 tokens[sequences] | int64 first byte[sequences] |
//   | int64 first sequence[bounds] | for a multimodal dataset, int8 mode[sequences] |
//
// The header has 34 bytes, so no array is aligned. Document i is made of the sequences from bound i
// up to bound i + 1.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string_view>

#include "seedfeed/dtype.h"

namespace seedfeed {

inline constexpr size_t kMegatronHeadBytes = 18;

// `head` is the start of a file. The older form of index, which starts "TNTIDX", counts too.
bool IsMegatronIndex(std::string_view head);

// Returns the tokens' type, or nothing if `head` does not give one. Throws if it is not an integer.
std::optional<DType> MegatronTokenType(std::string_view head);

// A view of a whole index. Making one takes constant time, and each document is checked when it is
// looked up.
class MegatronIndex {
 public:
  struct Extent {
    uint64_t first;  // Both count tokens.
    uint64_t count;
  };

  // Throws if the header is invalid, or contradicts the size or the ends of the arrays.
  explicit MegatronIndex(std::string_view bytes);

  DType dtype() const { return dtype_; }
  uint64_t documents() const { return marks_documents() ? bounds_ - 1 : sequences_; }
  uint64_t tokens() const { return bytes_of_tokens_ >> shift_; }
  // A writer that never ends a document leaves no bounds. Each sequence then counts as one.
  bool marks_documents() const { return bounds_ > 1; }

  // `number` must be less than documents(). Throws unless the document's sequences follow one
  // another and end where the next starts.
  Extent Document(uint64_t number) const;

 private:
  uint64_t FirstByte(uint64_t sequence) const;

  DType dtype_{};
  int shift_ = 0;
  uint64_t sequences_ = 0;
  uint64_t bounds_ = 0;
  uint64_t bytes_of_tokens_ = 0;
  const char* sizes_ = nullptr;
  const char* first_bytes_ = nullptr;
  const char* first_sequences_ = nullptr;
};

// Writes the index of uint8 tokens in which each document is one sequence.
void WriteMegatronIndex(std::span<const int32_t> lengths,
                        const std::function<void(std::string_view)>& write);

}  // namespace seedfeed
