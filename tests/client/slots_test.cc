#include "client/cpp/slots.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <thread>

namespace seedfeed {
namespace {

constexpr uint64_t kSlotBytes = 1 << 16;
constexpr uint64_t kBatchBytes = 256;
using Lease = std::shared_ptr<std::byte>;

// Passes leases to one other thread. Its flag orders the hand-over in that direction only: nothing
// but Slots itself orders the reader's last access before the slot's reuse, so ThreadSanitizer
// reports a race if Slots gets that wrong.
class LeaseQueue {
 public:
  explicit LeaseQueue(size_t capacity) : leases_(capacity) {}

  void Push(Lease lease) {
    const size_t count = pushed_.load(std::memory_order_relaxed);
    leases_[count] = std::move(lease);
    pushed_.store(count + 1, std::memory_order_release);
  }

  Lease Pop() {
    while (pushed_.load(std::memory_order_acquire) == popped_) std::this_thread::yield();
    return std::move(leases_[popped_++]);
  }

 private:
  std::vector<Lease> leases_;
  std::atomic<size_t> pushed_ = 0;
  size_t popped_ = 0;
};

TEST(Slots, ASlotIsReusedOnlyAfterItsLastLeaseHasDiedOnAnyThread) {
  constexpr int kBatches = 5000;
  std::optional<Slots> slots(std::in_place, MakeSegment("test", 3 * kSlotBytes), 3, kSlotBytes);
  std::array<LeaseQueue, 2> queues{LeaseQueue(kBatches), LeaseQueue(kBatches)};
  std::vector<std::jthread> readers;
  readers.reserve(queues.size());
  for (LeaseQueue& queue : queues) {
    readers.emplace_back([&queue] {
      for (int batch = 0; batch < kBatches; ++batch) {
        const Lease lease = queue.Pop();
        const auto expected = static_cast<std::byte>(batch);
        EXPECT_EQ(std::count(lease.get(), lease.get() + kBatchBytes, expected), kBatchBytes);
      }
    });
  }
  for (int batch = 0; batch < kBatches; ++batch) {
    std::optional<uint32_t> slot;
    while (!(slot = slots->Take())) std::this_thread::yield();
    const Lease lease = slots->Lease(*slot, kBatchBytes);
    std::fill_n(lease.get(), kBatchBytes, static_cast<std::byte>(batch));
    for (LeaseQueue& queue : queues) queue.Push(lease);
  }
  slots.reset();  // The readers may still hold the last leases, which must stay intact.
}

}  // namespace
}  // namespace seedfeed
