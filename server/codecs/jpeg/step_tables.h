#pragma once

#include "server/codecs/jpeg/seek_table.h"
#include "server/codecs/jpeg/symbol_table.h"

namespace seedfeed::jpeg {

// Says how to decode the next one or two symbols of a run of blocks, with no branch. The decoder's
// `place` counts coefficients, and its `window` starts with the symbols' bits:
//
//   values[place + lead_run] = lead
//   place = (place | fill) + advance
//   values[place - 1] = (the first `bits` bits of the window) + bias
//
// The lead is a short first symbol that the table's index holds whole. A step with no lead has
// zeros there, and the end of a block has the value zero. Both land where a zero belongs.
struct Step {
  // This value of `bits` marks a symbol that no step can hold.
  static constexpr uint8_t kRare = 0xFF;

  uint8_t bits;
  uint8_t fill;  // It is 63 for the end of a block, which passes over the rest of the block.
  uint8_t advance;
  uint8_t lead_run;
  int16_t lead;
  uint16_t bias;  // It cancels the bits before the value's own, and extends the value's sign.
};

// The lookup tables of one image. A place selects a table, and the window selects a step in it.
//
// Every run of blocks ends at the place kEnd, so a shorter run starts at a later place. From kEnd
// on, and in the block at place 0, a step reads nothing and stays within its block.
class StepTables {
 public:
  static constexpr size_t kEnd = size_t{SeekTable::kMostSpacedBlocks + 2} * kBlockValues;
  // A step that is not rare takes at most this many bits.
  static constexpr int kMostBits = 18;

  // Runs will have at most `mcus` MCUs.
  StepTables(const Frame& frame, int mcus, Arena& arena);

  [[gnu::always_inline]] const Step& Find(uint64_t place, uint64_t window) const {
    return steps_[static_cast<uint32_t>(window >> (64 - kBits)) + table_at_[place]];
  }
  // Returns a symbol for which Find gave a rare step.
  Symbol FindRare(uint64_t place, uint64_t window) const {
    return symbols_[table_at_[place] >> kBits]->Find(window);
  }

 private:
  static constexpr int kBits = 10;
  static constexpr size_t kTableSize = size_t{1} << kBits;
  // A lead covers at most this many coefficients. The last few places of a block have a table with
  // no leads, since a symbol that fills a block is followed by one of another table.
  static constexpr int kLongestLead = 4;

  // Each component has these tables, unless it shares those of an earlier one.
  enum Role { kDc, kAcWithLeads, kAcAlone, kRoles };
  static constexpr size_t kStandStill = size_t{kRoles} * kMostComponents;

  Step* Table(size_t number) { return &steps_[number * kTableSize]; }
  void FillAlone(size_t number, const HuffmanCode& code);
  void FillWithLeads(size_t number, size_t alone);

  std::array<Step, (kStandStill + 1) * kTableSize> steps_;
  std::array<uint32_t, kEnd + kBlockValues> table_at_;  // Where each place's table starts.
  std::array<const SymbolTable*, kStandStill> symbols_;
};

}  // namespace seedfeed::jpeg
