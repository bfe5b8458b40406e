#include "server/image/arena.h"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <new>

namespace seedfeed {

void* Arena::Allocate(size_t bytes) {
  const size_t lines = (bytes + kSlack + sizeof(Line) - 1) / sizeof(Line);
  used_ += lines;
  most_used_ = std::max(most_used_, used_);
  if (used_ > capacity_) return overflow_.emplace_back(new Line[lines]).get();
  Line* start = &block_[used_ - lines];
  ASAN_UNPOISON_MEMORY_REGION(start, bytes + kSlack);
  return start;
}

void Arena::Reset() {
  // One huge image must not pin its memory for the rest of the run.
  constexpr size_t kMostKept = (size_t{256} << 20) / sizeof(Line);
  overflow_.clear();
  if (most_used_ > capacity_ && most_used_ <= kMostKept) {
    // A failure to grow is not an error, because the next sample may be smaller.
    block_.reset(new (std::nothrow) Line[2 * most_used_]);
    capacity_ = block_ ? 2 * most_used_ : 0;
  }
  used_ = most_used_ = 0;
  ASAN_POISON_MEMORY_REGION(block_.get(), capacity_ * sizeof(Line));
}

}  // namespace seedfeed
