// The two ends of a ring (see layout.h). Each keeps its own count in private memory and believes
// the other's only as far as it makes sense, so a scribbled ring throws and does no other harm.
#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "common/ipc/layout.h"

namespace seedfeed {

// The last record that a reader took: a fixed part, then a tail.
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

// Room in a ring for a record of this size.
constexpr uint64_t RingBytes(uint64_t record_bytes) { return sizeof(uint32_t) + record_bytes; }

class RingWriter {
 public:
  RingWriter(RingHeader& header, std::span<std::byte> bytes) : header_(&header), bytes_(bytes) {}

  // False if there is no room.
  bool Push(std::span<const std::byte> head, std::span<const std::byte> tail);

  // After pushing: whether the reader has asked for its doorbell. True once for each request.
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

  // A private copy of the next record, valid until the next call. Null if there is none.
  const Record* Pop();

  // Asks for the doorbell. False if a record came meanwhile, so that the caller must not sleep.
  bool MaySleep();

 private:
  void Get(uint64_t at, std::span<std::byte> part) const;

  RingHeader* header_;
  std::span<std::byte> bytes_;
  uint64_t read_ = 0;
  Record record_;
};

}  // namespace seedfeed
