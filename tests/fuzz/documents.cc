// Fuzzes Megatron's index, and the table of a Packed's rows.
#include <array>

#include "seedfeed/error.h"
#include "server/formats/megatron.h"
#include "server/sources/packing.h"
#include "targets.h"

namespace seedfeed {
namespace {

// Requires that the documents of an index that is accepted whole hold each token once.
void ReadEveryDocument(std::string_view bytes) {
  const MegatronIndex index(bytes);
  bool whole = true;
  uint64_t next = 0;
  for (uint64_t number = 0; number < index.documents(); ++number) {
    try {
      const auto [first, count] = index.Document(number);
      Require(first <= index.tokens() && count <= index.tokens() - first);
      Require(!whole || first == next);
      next = first + count;
    } catch (const Error&) {
      whole = false;
    }
  }
  Require(!whole || next == index.tokens());
}

// Sets each pair of the input's bytes as a place and a new value.
void Damage(std::string& bytes, Bytes input) {
  for (size_t i = 0; i + 1 < input.size(); i += 2) {
    bytes[input[i] * bytes.size() / 256] = static_cast<char>(input[i + 1]);
  }
}

}  // namespace

// Random bytes seldom get past the header, so the input also damages an index that was valid.
void FuzzMegatron(Bytes input) {
  std::string valid;
  WriteMegatronIndex(std::array{3, 0, 5, 1, 200, 7}, [&](std::string_view part) { valid += part; });
  Damage(valid, input.first(std::min<size_t>(input.size(), 6)));
  try {
    ReadEveryDocument({reinterpret_cast<const char*>(input.data()), input.size()});
  } catch (const Error&) {
    const std::vector<char> exact(valid.begin(), valid.end());
    ReadEveryDocument({exact.data(), exact.size()});
  }
}

// The first two bytes choose the rules, the next six damage the table, and the rest are lengths.
void FuzzPacking(Bytes input) {
  if (input.size() < 9) return;
  proto::Packed spec;
  spec.set_seq_len(1 + input[0]);
  spec.set_method(input[1] % 2 == 0 ? "best_fit" : "concat");
  spec.set_overflow(std::array{"split", "truncate", "drop"}[input[1] / 2 % 3]);
  const PackingRules rules(spec);
  const Bytes lengths = input.subspan(8, std::min<size_t>(input.size() - 8, 200));
  std::string table;
  const auto read_lengths = [&](uint64_t first, std::span<uint64_t> out) {
    std::ranges::copy(lengths.subspan(first, out.size()), out.begin());
  };
  WritePacking(rules, lengths.size(), read_lengths, [&](std::string_view part) { table += part; });

  const auto count_tokens = [&](uint64_t most_rows) {
    const Packing packing(rules, table);
    std::vector<Packing::Piece> pieces;
    uint64_t tokens = 0;
    for (uint64_t row = 0; row < std::min(packing.totals().rows, most_rows); ++row) {
      packing.Find(
          row, [&](uint64_t it) { return it < lengths.size() ? lengths[it] : 0; }, pieces);
      const uint64_t before = tokens;
      for (const Packing::Piece& piece : pieces) {
        Require(piece.count > 0 && piece.document < lengths.size());
        Require(piece.first + piece.count + (piece.continues ? 1 : 0) <= lengths[piece.document]);
        tokens += piece.count;
      }
      Require(tokens > before && tokens - before <= rules.seq_len);
    }
    return tokens;
  };
  const PackingTotals totals = Packing(rules, table).totals();
  Require(count_tokens(totals.rows) == totals.kept);
  table.resize(table.size() - sizeof totals);
  Damage(table, input.subspan(2, 6));
  table.append(reinterpret_cast<const char*>(&totals), sizeof totals);
  count_tokens(totals.rows);
}

}  // namespace seedfeed
