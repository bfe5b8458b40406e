#include "server/codecs/jpeg/symbol_table.h"

#include "server/codecs/jpeg/fill.h"

namespace seedfeed::jpeg {

SymbolTable::SymbolTable(const HuffmanCode& code) : code_(code) {
  uint32_t head = 0;
  code.ForEachSymbol(HuffmanCode::kLongest, [&](Symbol symbol) {
    const uint32_t first = PlaceOf(head);
    const bool shares_its_place = head < kFirstLong && symbol.code_bits > kBits;
    head += 1 << (HuffmanCode::kLongest - symbol.code_bits);
    FillFast(&symbols_[first], PlaceOf(head) - first, shares_its_place ? Symbol{} : symbol);
  });
  FillFast(&symbols_[PlaceOf(head)], symbols_.size() - PlaceOf(head), Symbol{});
}

}  // namespace seedfeed::jpeg
