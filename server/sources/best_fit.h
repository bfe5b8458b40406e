#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace seedfeed {

// Packs up to 65,535 items into bins by best-fit-decreasing, in time that is linear in the items.
//
// Items are taken from the longest, and among equals from the first. Each goes into the bin that
// has the least room that holds it; among equals, the one that was added to last. If no bin has
// room, it opens one.
class BestFit {
 public:
  explicit BestFit(uint32_t capacity);

  // Each size must be less than the capacity. Items of size 0 are left out.
  void Pack(std::span<const uint32_t> sizes);

  // The items, bin by bin in the order in which they were added, and where each bin's items end.
  const std::vector<uint16_t>& items() const { return items_; }
  const std::vector<uint16_t>& ends() const { return ends_; }

 private:
  static constexpr uint16_t kNoBin = UINT16_MAX;

  void SortByDecreasingSize(std::span<const uint32_t> sizes);
  // Returns the least room of at least `size` that some bin has, or 0.
  uint32_t LeastRoomFor(uint32_t size) const;
  uint16_t TakeBinWith(uint32_t room);
  void AddBinWith(uint32_t room, uint16_t bin);

  uint32_t capacity_;
  // A stack of bins for each room. Level 0 has a bit for each stack that is not empty, and each
  // higher level has a bit for each word of the level below that is not 0.
  std::vector<uint16_t> top_;
  std::vector<uint16_t> below_;
  std::vector<std::vector<uint64_t>> levels_;

  std::vector<uint64_t> sorted_;  // The high half is the room that an item leaves in an empty bin.
  std::vector<uint64_t> scratch_;
  std::vector<uint16_t> bin_of_;
  std::vector<uint16_t> items_;
  std::vector<uint16_t> ends_;
};

}  // namespace seedfeed
