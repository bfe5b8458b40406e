#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace seedfeed {

// Scratch memory for one sample. Once it has grown to fit the largest sample, it calls no
// allocator.
class Arena {
 public:
  // Vector code may read or write this far past the end of any allocation.
  static constexpr size_t kSlack = 64;

  // Takes back, when it ends, all that was allocated while it lived.
  class Scope {
   public:
    explicit Scope(Arena& arena)
        : arena_(arena), used_(arena.used_), overflows_(arena.overflow_.size()) {}
    Scope(const Scope&) = delete;
    ~Scope() {
      arena_.used_ = used_;
      arena_.overflow_.resize(overflows_);
    }

   private:
    Arena& arena_;
    size_t used_;
    size_t overflows_;
  };

  // Returns uninitialised memory that is aligned to 64 bytes and valid until Reset.
  void* Allocate(size_t bytes);

  template <typename T>
  std::span<T> Make(size_t count) {
    return {static_cast<T*>(Allocate(count * sizeof(T))), count};
  }

  // Makes an object whose destructor need never run.
  template <typename T, typename... Arguments>
  T* New(Arguments&&... arguments) {
    static_assert(std::is_trivially_destructible_v<T>);
    return new (Allocate(sizeof(T))) T(std::forward<Arguments>(arguments)...);
  }

  void Reset();

 private:
  struct alignas(64) Line {};
  using Block = std::unique_ptr<Line[]>;  // NOLINT(*-avoid-c-arrays)

  Block block_;
  size_t capacity_ = 0;  // These three count Lines.
  size_t used_ = 0;
  size_t most_used_ = 0;
  std::vector<Block> overflow_;
};

}  // namespace seedfeed
