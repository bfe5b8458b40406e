#include "server/sources/best_fit.h"

#include <array>
#include <bit>
#include <numeric>

namespace seedfeed {

BestFit::BestFit(uint32_t capacity) : capacity_(capacity), top_(capacity, kNoBin) {
  // Each level has a spare word, so that a search may start just past its last bit.
  for (uint64_t bits = capacity; levels_.empty() || levels_.back().size() > 2;) {
    bits = (bits + 63) / 64;
    levels_.emplace_back(bits + 1);
  }
}

void BestFit::SortByDecreasingSize(std::span<const uint32_t> sizes) {
  sorted_.clear();
  for (uint64_t item = 0; item < sizes.size(); ++item) {
    if (sizes[item] > 0) sorted_.push_back(uint64_t{capacity_ - sizes[item]} << 32 | item);
  }
  scratch_.resize(sorted_.size());
  for (int shift = 32; shift < 32 + static_cast<int>(std::bit_width(capacity_ - 1)); shift += 8) {
    std::array<uint32_t, 256> starts{};
    for (const uint64_t key : sorted_) ++starts[key >> shift & 0xFF];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), 0U);
    for (const uint64_t key : sorted_) scratch_[starts[key >> shift & 0xFF]++] = key;
    sorted_.swap(scratch_);
  }
}

uint32_t BestFit::LeastRoomFor(uint32_t size) const {
  size_t level = 0;
  uint32_t bit = size;
  while (levels_[level][bit / 64] >> bit % 64 == 0) {
    if (++level == levels_.size()) return 0;
    bit = bit / 64 + 1;
  }
  bit += std::countr_zero(levels_[level][bit / 64] >> bit % 64);
  while (level-- > 0) bit = bit * 64 + std::countr_zero(levels_[level][bit]);
  return bit;
}

uint16_t BestFit::TakeBinWith(uint32_t room) {
  const uint16_t bin = top_[room];
  top_[room] = below_[bin];
  if (top_[room] != kNoBin) return bin;
  for (std::vector<uint64_t>& level : levels_) {
    if ((level[room / 64] &= ~(uint64_t{1} << room % 64)) != 0) break;
    room /= 64;
  }
  return bin;
}

void BestFit::AddBinWith(uint32_t room, uint16_t bin) {
  below_[bin] = top_[room];
  top_[room] = bin;
  for (std::vector<uint64_t>& level : levels_) {
    level[room / 64] |= uint64_t{1} << room % 64;
    room /= 64;
  }
}

void BestFit::Pack(std::span<const uint32_t> sizes) {
  SortByDecreasingSize(sizes);
  below_.resize(sorted_.size());
  bin_of_.resize(sorted_.size());
  ends_.clear();
  for (size_t i = 0; i < sorted_.size(); ++i) {
    const uint32_t size = capacity_ - static_cast<uint32_t>(sorted_[i] >> 32);
    const uint32_t room = LeastRoomFor(size);
    if (room == 0) ends_.push_back(0);
    const auto bin = room == 0 ? static_cast<uint16_t>(ends_.size() - 1) : TakeBinWith(room);
    const uint32_t left = (room == 0 ? capacity_ : room) - size;
    if (left > 0) AddBinWith(left, bin);
    bin_of_[i] = bin;
    ++ends_[bin];
  }
  while (const uint32_t room = LeastRoomFor(1)) TakeBinWith(room);

  std::exclusive_scan(ends_.begin(), ends_.end(), ends_.begin(), uint16_t{0});
  items_.resize(sorted_.size());
  for (size_t i = 0; i < sorted_.size(); ++i) {
    items_[ends_[bin_of_[i]]++] = static_cast<uint16_t>(sorted_[i]);
  }
}

}  // namespace seedfeed
