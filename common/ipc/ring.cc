#include "common/ipc/ring.h"

#include <algorithm>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

[[noreturn]] void Damaged() { Fail("a ring in shared memory has been overwritten"); }

}  // namespace

std::span<const std::byte> Record::Tail(size_t head_bytes) const {
  if (bytes_.size() < head_bytes) Damaged();
  return std::span(bytes_).subspan(head_bytes);
}

void RingWriter::Put(uint64_t& at, std::span<const std::byte> part) {
  const size_t offset = at % bytes_.size();
  const size_t first = std::min(part.size(), bytes_.size() - offset);
  std::copy_n(part.data(), first, bytes_.data() + offset);
  std::copy_n(part.data() + first, part.size() - first, bytes_.data());
  at += part.size();
}

bool RingWriter::Push(std::span<const std::byte> head, std::span<const std::byte> tail) {
  const uint64_t used = written_ - header_->read.load(std::memory_order_acquire);
  if (used > bytes_.size()) Damaged();
  const auto size = static_cast<uint32_t>(head.size() + tail.size());
  if (RingBytes(size) > bytes_.size() - used) return false;
  Put(written_, std::as_bytes(std::span(&size, 1)));
  Put(written_, head);
  Put(written_, tail);
  // Publish last: a kill before this line leaves the record unseen. The store is sequentially
  // consistent, so either the reader's MaySleep sees the record or ReaderAsleep sees that the
  // reader sleeps.
  header_->written.store(written_);
  return true;
}

bool RingWriter::ReaderAsleep() {
  return header_->asleep.load() != 0 && header_->asleep.exchange(0) != 0;
}

void RingReader::Get(uint64_t at, std::span<std::byte> part) const {
  const size_t offset = at % bytes_.size();
  const size_t first = std::min(part.size(), bytes_.size() - offset);
  std::copy_n(bytes_.data() + offset, first, part.data());
  std::copy_n(bytes_.data(), part.size() - first, part.data() + first);
}

const Record* RingReader::Pop() {
  const uint64_t waiting = header_->written.load(std::memory_order_acquire) - read_;
  if (waiting == 0) return nullptr;
  if (waiting > bytes_.size()) Damaged();
  uint32_t size = 0;
  Get(read_, std::as_writable_bytes(std::span(&size, 1)));
  if (RingBytes(size) > waiting) Damaged();
  record_.bytes_.resize(size);
  Get(read_ + sizeof size, record_.bytes_);
  read_ += RingBytes(size);
  header_->read.store(read_, std::memory_order_release);
  return &record_;
}

bool RingReader::MaySleep() {
  header_->asleep.store(1);
  return header_->written.load() == read_;
}

}  // namespace seedfeed
