#include "server/codecs/jpeg/step_tables.h"

#include <algorithm>

#include "server/codecs/jpeg/fill.h"

namespace seedfeed::jpeg {

StepTables::StepTables(const Frame& frame, int mcus, Arena& arena) {
  const size_t mcu_values = frame.mcu_blocks() * kBlockValues;
  uint32_t* const first = &table_at_[kEnd - mcus * mcu_values];
  uint32_t* next = first;
  for (int c = 0; c < frame.count; ++c) {
    const int dc = kRoles * frame.FirstWithCode(c, HuffmanCode::kDc);
    const int ac = kRoles * frame.FirstWithCode(c, HuffmanCode::kAc);
    if (dc == kRoles * c) {
      const HuffmanCode code = frame.Code(c, HuffmanCode::kDc);
      symbols_[dc + kDc] = arena.New<SymbolTable>(code);
      FillAlone(dc + kDc, code);
    }
    if (ac == kRoles * c) {
      const HuffmanCode code = frame.Code(c, HuffmanCode::kAc);
      symbols_[ac + kAcAlone] = symbols_[ac + kAcWithLeads] = arena.New<SymbolTable>(code);
      FillAlone(ac + kAcAlone, code);
      FillWithLeads(ac + kAcWithLeads, ac + kAcAlone);
    }
    for (int block = 0; block < frame.components[c].blocks(); ++block) {
      *next++ = (dc + kDc) * kTableSize;
      next = std::fill_n(next, kBlockValues - 1 - kLongestLead, (ac + kAcWithLeads) * kTableSize);
      next = std::fill_n(next, kLongestLead, (ac + kAcAlone) * kTableSize);
    }
  }
  while (next != &table_at_[kEnd]) next = std::copy_n(first, mcu_values, next);

  // This step moves the place by two at the most, so that its store misses the block before.
  FillFast(Table(kStandStill), kTableSize, Step{0, 2, 0, 0, 0, 0});
  std::fill_n(&table_at_[0], kBlockValues, kStandStill * kTableSize);
  std::fill_n(&table_at_[kEnd], kBlockValues, kStandStill * kTableSize);
}

void StepTables::FillAlone(size_t number, const HuffmanCode& code) {
  constexpr Step kRareStep{Step::kRare, 0, 0, 0, 0, 0};
  Step* const table = Table(number);
  size_t index = 0;
  code.ForEachSymbol(kBits, [&](Symbol symbol) {
    const size_t count = kTableSize >> symbol.code_bits;
    // The bias depends on the value's first bit, so the index must include that.
    if (!symbol.valid || symbol.bits() > kMostBits || (symbol.value_bits > 0 && count == 1)) {
      FillFast(table + index, count, kRareStep);
    } else {
      const size_t code_bits = index >> (kBits - symbol.code_bits) << symbol.value_bits;
      const auto step = [&](size_t bias) {
        return Step{.bits = static_cast<uint8_t>(symbol.bits()),
                    .fill = static_cast<uint8_t>(symbol.advance == 0 ? kBlockValues - 1 : 0),
                    .advance = std::max<uint8_t>(symbol.advance, 1),
                    .lead_run = 0,
                    .lead = 0,
                    .bias = static_cast<uint16_t>(bias - code_bits)};
      };
      FillFast(table + index, count / 2, step(1 - (1 << symbol.value_bits)));
      FillFast(table + index + count / 2, count - count / 2, step(0));
    }
    index += count;
  });
  FillFast(table + index, kTableSize - index, kRareStep);
}

void StepTables::FillWithLeads(size_t number, size_t alone) {
  const Step* const singles = Table(alone);
  Step* const table = Table(number);
  std::copy_n(singles, kTableSize, table);
  for (size_t index = 0; index < kTableSize;) {
    const Step lead = singles[index];
    if (lead.bits >= kBits - 1 || lead.fill != 0 || lead.advance > kLongestLead) {
      ++index;
      continue;
    }
    const size_t lead_bits = index >> (kBits - lead.bits);
    const size_t stride = size_t{1} << lead.bits;
    for (size_t rest = 0; rest < kTableSize; rest += stride, ++index) {
      // The second symbol is known if the bits past the index cannot change its step.
      const Step& second = singles[rest];
      const bool known = std::memcmp(&second, &singles[rest + stride - 1], sizeof second) == 0;
      if (!known || lead.bits + second.bits > kMostBits) continue;
      Step& both = table[index];
      both.bits = lead.bits + second.bits;
      both.fill = second.fill;
      both.advance = second.advance + (second.fill == 0 ? lead.advance : 0);
      both.lead_run = lead.advance - 1;
      both.lead = static_cast<int16_t>(lead_bits + lead.bias);
      both.bias = static_cast<uint16_t>(second.bias - (lead_bits << second.bits));
    }
  }
}

}  // namespace seedfeed::jpeg
