// Says which pieces of which documents make each row of a Packed (docs/stream.md, "Documents").
//
// A table is written once from the documents' lengths. Any row is then found from that table and a
// few of those lengths. Nothing in the table is aligned, and it ends with its PackingTotals.
//
// For "concat" it has the count of the tokens before every 64th document, as a uint64. For
// "best_fit" it has a record for each group of documents, and then a Group for each record:
//
//   | uint16 longs | uint16 bins | uint32 rows up to the end of[longs] | uint16 document[longs] |
//   | uint16 members up to the end of[bins] | uint16 document[members] |
//
// A long document fills one or more rows by itself. The other rows are the bins.
#pragma once

#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "proto/job.pb.h"

namespace seedfeed {

struct PackingRules {
  enum class Overflow { kSplit, kTruncate, kDrop };

  // Throws if a setting is unknown or out of range.
  explicit PackingRules(const proto::Packed& spec);

  // Returns how many of a document's tokens are kept.
  uint64_t Kept(uint64_t length) const {
    if (length <= seq_len || overflow == Overflow::kSplit) return length;
    return overflow == Overflow::kTruncate ? seq_len : 0;
  }

  uint32_t seq_len;
  bool best_fit;
  Overflow overflow;
};

struct PackingTotals {
  uint64_t documents;
  uint64_t empty;
  uint64_t rows;
  uint64_t kept;
  uint64_t lost;
};

// `read_lengths` fills a span with the lengths of the documents from the given one on.
void WritePacking(const PackingRules& rules, uint64_t documents,
                  const std::function<void(uint64_t, std::span<uint64_t>)>& read_lengths,
                  const std::function<void(std::string_view)>& write);

// A view of a table. Its methods throw if the table is damaged, or was made from other lengths.
class Packing {
 public:
  struct Piece {
    uint64_t document;
    uint64_t first;  // This counts from the document's start.
    uint32_t count;
    bool continues;  // The document goes on in another row. Only a row's last piece can.
  };
  using LengthOf = std::function<uint64_t(uint64_t)>;

  Packing(const PackingRules& rules, std::string_view table);

  const PackingTotals& totals() const { return totals_; }
  // Replaces `pieces` with a row's. They have from 1 to seq_len tokens in all.
  void Find(uint64_t row, const LengthOf& length_of, std::vector<Piece>& pieces) const;

 private:
  template <typename T>
  T At(uint64_t offset, uint64_t place = 0) const;
  void FindConcatenated(uint64_t row, const LengthOf& length_of, std::vector<Piece>& pieces) const;
  void FindFitted(uint64_t row, const LengthOf& length_of, std::vector<Piece>& pieces) const;

  PackingRules rules_;
  std::string_view table_;
  PackingTotals totals_{};
};

}  // namespace seedfeed
