#include "server/codecs/jpeg/survey.h"

#include <algorithm>
#include <utility>

#include "server/codecs/jpeg/stuffing.h"
#include "server/codecs/jpeg/symbol_table.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/jpeg/survey.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// The walk uses no vectors, but it gains from the shift instructions of the newer targets.
HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {
namespace {

// Passes over several AC symbols with one load. The survey needs no AC values, so an entry covers
// every symbol whose code lies within the index, even if the last one's value does not.
class SkipTable {
 public:
  static constexpr int kBits = 12;
  // An entry's advance includes this if its last symbol is the end of the block.
  static constexpr uint32_t kEnds = 128;
  // An entry's advance is this if it covers no symbol. It is too far for any block.
  static constexpr uint32_t kNone = 64;

  struct Entry {
    uint8_t bits;
    uint8_t advance;
  };

  explicit SkipTable(const HuffmanCode& code) {
    // Tables for narrower indexes are made first. An entry is then one symbol, followed by the
    // entry for the bits that remain.
    for (int width = 1; width <= kBits; ++width) {
      Entry* next = TableOf(width);
      const Entry none = width == kBits ? Entry{0, kNone} : Entry{};
      code.ForEachSymbol(width, [&](Symbol symbol) {
        const int count = 1 << (width - symbol.code_bits);
        const Entry own{static_cast<uint8_t>(symbol.bits()),
                        static_cast<uint8_t>(symbol.advance != 0 ? symbol.advance : kEnds)};
        const int rest = width - symbol.bits();
        if (!symbol.valid || symbol.advance == 0 || rest <= 0) {
          next = std::fill_n(next, count, symbol.valid ? own : none);
          return;
        }
        const Entry* tail = TableOf(rest);
        for (int i = 0; i < 1 << rest; ++i) {
          const bool fits = own.advance + tail[i].advance % kEnds < kNone;
          next[i] = fits ? Entry{static_cast<uint8_t>(own.bits + tail[i].bits),
                                 static_cast<uint8_t>(own.advance + tail[i].advance)}
                         : own;
        }
        for (int done = 1 << rest; done < count; done *= 2) std::copy_n(next, done, next + done);
        next += count;
      });
      std::fill(next, TableOf(width) + (1 << width), none);
    }
  }

  HWY_INLINE const Entry& Find(uint64_t window) const { return entries_[window >> (64 - kBits)]; }

 private:
  Entry* TableOf(int width) { return &entries_[(2 << kBits) - (2 << width)]; }

  std::array<Entry, 2 << kBits> entries_;
};

// Holds the next bits in a register. At least 29 of them are valid, which is more than any symbol
// or entry takes.
class BitReader {
 public:
  BitReader(const uint8_t* data, uint64_t bit) : next_(data + bit / 8) { Skip(bit % 8); }

  // The refill comes first and changes no valid bit, so the next lookup hardly waits for it.
  HWY_INLINE void Skip(uint64_t bits) {
    window_ |= PeekBits(next_, 0) >> valid_;
    next_ += (63 - valid_) / 8;
    valid_ = (valid_ | 56) - bits;
    window_ <<= bits;
  }
  uint64_t window() const { return window_; }
  uint64_t BitsFrom(const uint8_t* start) const { return (next_ - start) * 8 - valid_; }

 private:
  const uint8_t* next_;
  uint64_t window_ = 0;
  uint64_t valid_ = 0;
};

struct BlockTables {
  const SymbolTable* dc;
  const SymbolTable* ac;
  const SkipTable* skips;
  int component;
};

// Passes over one block, and adds its DC difference to `predictor`. Returns false if it is bad.
HWY_INLINE bool SkipBlock(const BlockTables& tables, BitReader& reader, int& predictor) {
  const Symbol dc = tables.dc->Find(reader.window());
  if (HWY_UNLIKELY(!dc.valid)) return false;
  predictor += dc.Value(reader.window());
  reader.Skip(dc.bits());
  for (uint32_t place = 1;;) {
    const SkipTable::Entry* entry = &tables.skips->Find(reader.window());
    // An entry may run past a full block, whose last symbol is followed by the next block's DC.
    while (place + entry->advance < kBlockValues) {
      place += entry->advance;
      reader.Skip(entry->bits);
      entry = &tables.skips->Find(reader.window());
    }
    if (HWY_LIKELY(entry->advance >= SkipTable::kEnds &&
                   place + entry->advance - SkipTable::kEnds < kBlockValues)) {
      reader.Skip(entry->bits);
      return true;
    }
    const Symbol symbol = tables.ac->Find(reader.window());
    place += symbol.advance;
    reader.Skip(symbol.bits());
    if (!symbol.valid || place > kBlockValues) return false;
    if (symbol.advance == 0 || place == kBlockValues) return true;
  }
}

// Returns the tables of each block of an MCU.
std::span<const BlockTables> MakeBlockTables(const Frame& frame, Arena& arena) {
  std::array<BlockTables, kMostComponents> made{};
  const std::span<BlockTables> blocks = arena.Make<BlockTables>(frame.mcu_blocks());
  BlockTables* next = blocks.data();
  for (int c = 0; c < frame.count; ++c) {
    const BlockTables& dc = made[frame.FirstWithCode(c, HuffmanCode::kDc)];
    const BlockTables& ac = made[frame.FirstWithCode(c, HuffmanCode::kAc)];
    const HuffmanCode code = frame.Code(c, HuffmanCode::kAc);
    made[c] = {dc.dc ? dc.dc : arena.New<SymbolTable>(frame.Code(c, HuffmanCode::kDc)),
               ac.ac ? ac.ac : arena.New<SymbolTable>(code),
               ac.skips ? ac.skips : arena.New<SkipTable>(code), c};
    next = std::fill_n(next, frame.components[c].blocks(), made[c]);
  }
  return blocks;
}

// Walks a scan, and removes its stuffing one restart interval at a time.
class Surveyor {
 public:
  Surveyor(const Frame& frame, Bytes file, size_t scan_start, Arena& arena)
      : blocks_(MakeBlockTables(frame, arena)),
        file_bytes_(file.size()),
        unread_(file.subspan(scan_start)),
        // The position is checked only after each run of MCUs, so a bad file is read past its end.
        plain_(arena.Make<uint8_t>(unread_.size() + SeekTable::kMostSpacedBlocks * kMostBlockBytes)
                   .data()),
        end_(plain_) {}

  bool Fill(const SeekTable& table) {
    const Size mcus = table.frame().mcus();
    const int restart_interval = table.frame().restart_interval;
    const int interval = restart_interval != 0 ? restart_interval : INT32_MAX;
    SeekPoint* point = table.points().data();
    int restarts = 0;
    int left = interval;
    StartInterval();
    for (int y = 0; y < mcus.height; ++y) {
      for (int x = 0; x < mcus.width;) {
        if (left == 0) {
          if (!EndInterval(kFirstRestartMarker + restarts++ % kRestartMarkers)) return false;
          StartInterval();
          left = interval;
        }
        if (x == 0) table.offsets()[y] = FileOffset();
        const int past_point = x % table.spacing();
        if (past_point == 0) *point++ = {bit_, predictors_};
        const int run = std::min({table.spacing() - past_point, mcus.width - x, left});
        if (!SkipMcus(run)) return false;
        x += run;
        left -= run;
      }
    }
    *point = {bit_, predictors_};
    if (!EndInterval(kEndMarker)) return false;
    table.offsets().back() = FileOffset();
    return true;
  }

 private:
  void StartInterval() {
    counted_ = end_;
    counted_offset_ = file_bytes_ - unread_.size();
    marker_ = Unstuff(unread_, end_);
    predictors_ = {};
  }

  // Returns whether the interval's data ends here, with this marker.
  bool EndInterval(int marker) {
    bit_ = (bit_ + 7) / 8 * 8;
    return plain_ + bit_ / 8 == end_ && marker_ == marker;
  }

  // Returns the byte of the file that holds the next bit.
  uint32_t FileOffset() {
    const uint8_t* here = plain_ + bit_ / 8;
    counted_offset_ += StuffedSize({std::exchange(counted_, here), here});
    return static_cast<uint32_t>(counted_offset_);
  }

  HWY_NOINLINE bool SkipMcus(int count) {
    BitReader reader(plain_, bit_);
    for (int i = 0; i < count; ++i) {
      for (const BlockTables& block : blocks_) {
        if (HWY_UNLIKELY(!SkipBlock(block, reader, predictors_[block.component]))) return false;
      }
    }
    bit_ = reader.BitsFrom(plain_);
    return bit_ <= static_cast<uint64_t>(end_ - plain_) * 8 && SeekPoint::CanHold(predictors_);
  }

  std::span<const BlockTables> blocks_;
  size_t file_bytes_;
  Bytes unread_;
  uint8_t* plain_;
  uint8_t* end_;        // The end of the current interval's plain data.
  uint8_t marker_ = 0;  // The marker that follows that interval.
  // A byte of the current interval, and its place in the file.
  const uint8_t* counted_ = nullptr;
  size_t counted_offset_ = 0;
  uint64_t bit_ = 0;
  Predictors predictors_{};
};

bool FillTable(const SeekTable& table, Bytes file, size_t scan_start, Arena& arena) {
  return Surveyor(table.frame(), file, scan_start, arena).Fill(table);
}

}  // namespace
}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed::jpeg {
namespace {

HWY_EXPORT(FillTable);

// Returns the number of MCUs between points. A crop's row is decoded from the point before it, so
// the bytes between points are what is wasted, and what sets the table's size relative to the file.
int ChooseSpacing(const Frame& frame, size_t scan_bytes) {
  constexpr uint64_t kBytesBetweenPoints = 400;
  const Size mcus = frame.mcus();
  const uint64_t wanted = kBytesBetweenPoints * mcus.height * mcus.width / (scan_bytes + 1) + 1;
  const int widest = SeekTable::kMostSpacedBlocks / frame.mcu_blocks();
  const int per_row = DivideUp(mcus.width, static_cast<int>(std::min<uint64_t>(wanted, widest)));
  return DivideUp(mcus.width, per_row);
}

}  // namespace

std::optional<SeekTable> Survey(const Frame& frame, Bytes file, size_t scan_start, Arena& arena) {
  if (file.size() > UINT32_MAX) return std::nullopt;
  const int spacing = ChooseSpacing(frame, file.size() - scan_start);
  const SeekTable table = SeekTable::Make(frame, spacing, arena);
  if (!HWY_DYNAMIC_DISPATCH(FillTable)(table, file, scan_start, arena)) return std::nullopt;
  return table;
}

}  // namespace seedfeed::jpeg
#endif
