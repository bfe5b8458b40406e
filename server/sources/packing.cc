#include "server/sources/packing.h"

#include <algorithm>
#include <array>
#include <optional>

#include "common/base/bytes.h"
#include "common/base/fail.h"
#include "common/base/search.h"
#include "server/sources/best_fit.h"

namespace seedfeed {
namespace {

constexpr uint32_t kMaxSeqLen = 1 << 24;
constexpr uint64_t kGroupDocuments = 4096;
constexpr uint64_t kDocumentsPerSum = 64;

struct Group {
  uint64_t first_row;
  uint64_t offset;
};

[[noreturn]] void FailDamagedTable() {
  Fail("the table of the packed rows does not fit the documents; if it is cached, delete it");
}

uint64_t Blocks(uint64_t count, uint64_t each) {
  return count / each + (count % each != 0 ? 1 : 0);
}

class GroupWriter {
 public:
  GroupWriter(uint32_t seq_len, const std::function<void(std::string_view)>& write)
      : seq_len_(seq_len), write_(write), fit_(seq_len) {}

  // `kept` has the tokens that are kept of each of a group's documents.
  void Add(std::span<const uint64_t> kept) {
    groups_.push_back({rows_, offset_});
    long_ends_.clear();
    long_documents_.clear();
    rests_.assign(kept.begin(), kept.end());
    uint64_t full_rows = 0;
    for (size_t i = 0; i < kept.size(); ++i) {
      if (kept[i] < seq_len_) continue;
      full_rows += kept[i] / seq_len_;
      if (full_rows > UINT32_MAX) Fail("4,096 documents would fill over 2^32 rows; raise seq_len");
      rests_[i] = kept[i] % seq_len_;
      long_ends_.push_back(static_cast<uint32_t>(full_rows));
      long_documents_.push_back(static_cast<uint16_t>(i));
    }
    fit_.Pack(rests_);
    rows_ += full_rows + fit_.ends().size();
    const std::array counts{static_cast<uint16_t>(long_ends_.size()),
                            static_cast<uint16_t>(fit_.ends().size())};
    for (const std::string_view part :
         {BytesOfAll(counts), BytesOfAll(long_ends_), BytesOfAll(long_documents_),
          BytesOfAll(fit_.ends()), BytesOfAll(fit_.items())}) {
      write_(part);
      offset_ += part.size();
    }
  }

  // Returns the number of rows.
  uint64_t Finish() {
    write_(BytesOfAll(groups_));
    return rows_;
  }

 private:
  uint32_t seq_len_;
  const std::function<void(std::string_view)>& write_;
  BestFit fit_;
  std::vector<Group> groups_;
  uint64_t rows_ = 0;
  uint64_t offset_ = 0;
  std::vector<uint32_t> long_ends_;
  std::vector<uint16_t> long_documents_;
  std::vector<uint32_t> rests_;
};

}  // namespace

PackingRules::PackingRules(const proto::Packed& spec)
    : seq_len(spec.seq_len()),
      best_fit(spec.method() == "best_fit"),
      overflow(spec.overflow() == "split"      ? Overflow::kSplit
               : spec.overflow() == "truncate" ? Overflow::kTruncate
                                               : Overflow::kDrop) {
  if (seq_len == 0 || seq_len > kMaxSeqLen) {
    Fail("seq_len must be from 1 to {}, not {}", kMaxSeqLen, seq_len);
  }
  if (!best_fit && spec.method() != "concat") {
    Fail("method must be 'best_fit' or 'concat', not '{}'", spec.method());
  }
  if (overflow == Overflow::kDrop && spec.overflow() != "drop") {
    Fail("overflow must be 'split', 'truncate' or 'drop', not '{}'", spec.overflow());
  }
}

void WritePacking(const PackingRules& rules, uint64_t documents,
                  const std::function<void(uint64_t, std::span<uint64_t>)>& read_lengths,
                  const std::function<void(std::string_view)>& write) {
  PackingTotals totals{documents, 0, 0, 0, 0};
  std::optional<GroupWriter> groups;
  if (rules.best_fit) groups.emplace(rules.seq_len, write);
  std::vector<uint64_t> lengths;
  for (uint64_t first = 0; first < documents; first += kGroupDocuments) {
    lengths.resize(std::min(kGroupDocuments, documents - first));
    read_lengths(first, lengths);
    for (size_t i = 0; i < lengths.size(); ++i) {
      if (!groups && i % kDocumentsPerSum == 0) write(BytesOfOne(totals.kept));
      const uint64_t kept = rules.Kept(lengths[i]);
      totals.empty += lengths[i] == 0 ? 1 : 0;
      totals.lost += lengths[i] - kept;
      totals.kept += lengths[i] = kept;
    }
    if (groups) groups->Add(lengths);
  }
  totals.rows = groups ? groups->Finish() : Blocks(totals.kept, rules.seq_len);
  write(BytesOfOne(totals));
}

Packing::Packing(const PackingRules& rules, std::string_view table) : rules_(rules), table_(table) {
  totals_ = At<PackingTotals>(table.size() - sizeof totals_);
  table_.remove_suffix(sizeof totals_);
}

template <typename T>
T Packing::At(uint64_t offset, uint64_t place) const {
  if (offset > table_.size() || place >= (table_.size() - offset) / sizeof(T)) FailDamagedTable();
  return ElementAt<T>(table_.data() + offset, place);
}

void Packing::Find(uint64_t row, const LengthOf& length_of, std::vector<Piece>& pieces) const {
  pieces.clear();
  if (row >= totals_.rows) FailDamagedTable();
  rules_.best_fit ? FindFitted(row, length_of, pieces) : FindConcatenated(row, length_of, pieces);
  if (pieces.empty()) FailDamagedTable();
}

void Packing::FindConcatenated(uint64_t row, const LengthOf& length_of,
                               std::vector<Piece>& pieces) const {
  uint64_t token = row * rules_.seq_len;
  const uint64_t end = std::min(token + rules_.seq_len, totals_.kept);
  const uint64_t block = LastPlace(Blocks(totals_.documents, kDocumentsPerSum),
                                   [&](uint64_t it) { return At<uint64_t>(0, it) <= token; });
  auto start = At<uint64_t>(0, block);
  for (uint64_t document = block * kDocumentsPerSum; token < end; ++document) {
    if (document >= totals_.documents || start > token) FailDamagedTable();
    const uint64_t kept = rules_.Kept(length_of(document));
    if (const uint64_t first = token - start; first < kept) {
      const uint64_t count = std::min(kept - first, end - token);
      pieces.push_back({document, first, static_cast<uint32_t>(count), first + count < kept});
      token += count;
    }
    start += kept;
  }
}

void Packing::FindFitted(uint64_t row, const LengthOf& length_of,
                         std::vector<Piece>& pieces) const {
  const uint64_t groups = Blocks(totals_.documents, kGroupDocuments);
  const uint64_t directory = table_.size() - groups * sizeof(Group);
  const uint64_t number =
      LastPlace(groups, [&](uint64_t it) { return At<Group>(directory, it).first_row <= row; });
  const auto group = At<Group>(directory, number);
  row -= group.first_row;
  const uint64_t longs = At<uint16_t>(group.offset, 0);
  const uint64_t bins = At<uint16_t>(group.offset, 1);
  const uint64_t long_ends = group.offset + 2 * sizeof(uint16_t);
  const uint64_t long_documents = long_ends + longs * sizeof(uint32_t);
  const uint64_t bin_ends = long_documents + longs * sizeof(uint16_t);
  const uint64_t members = bin_ends + bins * sizeof(uint16_t);
  const auto rows_before = [&](uint64_t it) {
    return it == 0 ? 0 : At<uint32_t>(long_ends, it - 1);
  };
  const auto kept_of = [&](uint64_t offset, uint64_t place) {
    const uint64_t document = number * kGroupDocuments + At<uint16_t>(offset, place);
    if (document >= totals_.documents) FailDamagedTable();
    return std::pair(document, rules_.Kept(length_of(document)));
  };

  const uint32_t seq_len = rules_.seq_len;
  if (row < rows_before(longs)) {
    const uint64_t place = LastPlace(longs, [&](uint64_t it) { return rows_before(it) <= row; });
    const auto [document, kept] = kept_of(long_documents, place);
    const uint64_t first = (row - rows_before(place)) * seq_len;
    if (first > kept || kept - first < seq_len) FailDamagedTable();
    return pieces.push_back({document, first, seq_len, first + seq_len < kept});
  }
  const uint64_t bin = row - rows_before(longs);
  if (bin >= bins) FailDamagedTable();
  uint64_t filled = 0;
  for (uint64_t member = bin == 0 ? 0 : At<uint16_t>(bin_ends, bin - 1);
       member < At<uint16_t>(bin_ends, bin); ++member) {
    const auto [document, kept] = kept_of(members, member);
    const auto count = static_cast<uint32_t>(kept % seq_len);
    filled += count;
    if (count == 0 || filled > seq_len) FailDamagedTable();
    pieces.push_back({document, kept - count, count, false});
  }
}

}  // namespace seedfeed
