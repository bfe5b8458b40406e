// The two ends of a ring (see layout.h). Each end keeps its own count in private memory and checks
// the other end's count before using it. So an overwritten ring causes an error and no other harm.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "common/ipc/layout.h"

namespace seedfeed {

// A private copy of one record. It has a head of fixed size, followed by a tail.
class Record {
 public:
  // These throw if the record is too short for a `Head`.
  template <typename Head>
  Head head() const {
    Head value;
    std::memcpy(&value, bytes_.data(), bytes_.size() - Tail(sizeof value).size());
    return value;
  }
  template <typename Head>
  std::string_view text() const {
    const std::span<const std::byte> tail = Tail(sizeof(Head));
    return {reinterpret_cast<const char*>(tail.data()), tail.size()};
  }
  template <typename Head, typename Item>
  std::span<const Item> items() const {
    static_assert(sizeof(Head) % alignof(Item) == 0);
    const std::span<const std::byte> tail = Tail(sizeof(Head));
    return {reinterpret_cast<const Item*>(tail.data()), tail.size() / sizeof(Item)};
  }

 private:
  friend class RingReader;
  std::span<const std::byte> Tail(size_t head_bytes) const;

  std::vector<std::byte> bytes_;
};

// Returns the space that a record of this size takes in a ring.
constexpr uint64_t RingBytes(uint64_t record_bytes) { return sizeof(uint32_t) + record_bytes; }

class RingWriter {
 public:
  RingWriter(RingHeader& header, std::span<std::byte> bytes) : header_(&header), bytes_(bytes) {}

  // Returns false if there is no room.
  bool Push(std::span<const std::byte> head, std::span<const std::byte> tail);

  // Call this after Push. It returns true, once, if the reader has asked for its doorbell.
  bool ReaderAsleep();

 private:
  void Put(uint64_t& at, std::span<const std::byte> part);

  RingHeader* header_;
  std::span<std::byte> bytes_;
  uint64_t written_ = 0;
};

class RingReader {
 public:
  RingReader(RingHeader& header, std::span<std::byte> bytes) : header_(&header), bytes_(bytes) {}

  // Returns the next record, which is valid until the next call, or null if there is none.
  const Record* Pop();

  // Asks the writer to ring the doorbell. Returns false if a record has come meanwhile, in which
  // case the caller must not sleep.
  bool MaySleep();

 private:
  void Get(uint64_t at, std::span<std::byte> part) const;

  RingHeader* header_;
  std::span<std::byte> bytes_;
  uint64_t read_ = 0;
  Record record_;
};

}  // namespace seedfeed
