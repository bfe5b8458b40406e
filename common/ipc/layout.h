// The specification of everything in shared memory. A change raises kLayoutVersion.
//
// Any process may be killed between two instructions, and a client may write anything anywhere in
// its own segments. So no lock is shared, each word has one writer (`asleep` apart, which is only a
// hint), and a reader copies a value once and checks the copy.
//
// A duplex segment joins the coordinator to one client or one worker:
//
//   | DuplexHeader | bytes of the ring to the coordinator | bytes of the ring from it |
//
//   client --RequestRecord--> coordinator --TaskRecord--> worker
//   client <---ReadyRecord--- coordinator <--DoneRecord-- worker
//
// A slots segment belongs to one connection. It is sparse; slot i starts at i * slot_bytes.
//
//   free --request--> the coordinator's --ready--> the client's --last view dies--> free
//
// The coordinator gives a slot back only when no live worker has a task in it.
//
//   | uint64 indices[rows] | uint8 valid[rows] | field 0 | field 1 | ...
//
// A shelf (server/coordinator/shelf.h) has slots of the same form, which only workers map.
//
// Each field starts on a multiple of kFieldAlignment. A Python batch has one field, of any size.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/trace.h"
#include "common/stream/order.h"

namespace seedfeed {

inline constexpr uint32_t kLayoutVersion = 1;

// A ring holds records, each a uint32 size and that many bytes, wrapping at its end.
struct RingHeader {
  alignas(64) std::atomic<uint64_t> written;  // Bytes ever published.
  alignas(64) std::atomic<uint64_t> read;     // Bytes ever consumed.
  alignas(64) std::atomic<uint32_t> asleep;   // The reader wants its doorbell rung.
};

inline constexpr uint32_t kNoRow = UINT32_MAX;
inline constexpr uint32_t kSettingUp = UINT32_MAX - 1;

// What a worker is doing, for timeouts and for naming the sample that killed it.
struct WorkerStatus {
  // The low 32 bits of the task's id, then the row of the batch, kNoRow or kSettingUp.
  alignas(64) std::atomic<uint64_t> task_and_row;
};

// What a client has handed to its trainer, on all its connections. It is only ever shown.
struct TrainerStatus {
  alignas(64) std::atomic<uint64_t> epoch;
  std::atomic<uint64_t> position;
  std::atomic<uint64_t> batches;
  std::atomic<uint64_t> samples;
  // These count from the first batch on, which is slow for reasons of its own.
  std::atomic<uint64_t> nanoseconds;
  std::atomic<uint64_t> waited_nanoseconds;
  std::atomic<uint64_t> timed_samples;
};

struct DuplexHeader {
  RingHeader to_coordinator;
  RingHeader from_coordinator;
  WorkerStatus worker;
  TrainerStatus trainer;
};

enum class RequestKind : uint32_t {
  kPrefetch,  // After the earlier requests.
  kUrgent,    // Before them.
  kCancel,    // Only `batch` is set. The answer to the batch's request frees its slot.
};

// Followed by the batch's Samples, or by nothing to have the coordinator plan them.
struct RequestRecord {
  uint64_t batch;
  uint64_t seed;
  uint64_t epoch;
  uint64_t position;
  uint32_t slot;
  RequestKind kind;
  uint32_t valid_rows;  // With Samples only.
  uint32_t unused;
};

enum class Sharing : uint32_t {
  kAlone,
  kLead,    // Make the rows on the shelf, then copy them.
  kFollow,  // Only copy them.
};

// Followed by one Sample for each row from `first_row` on, and then by those to read ahead.
// With none, it tells the worker to forget the job, and is not answered.
struct TaskRecord {
  uint64_t task;
  uint64_t job;
  uint64_t seed;
  uint64_t epoch;
  uint32_t slot;
  uint32_t first_row;
  uint32_t rows;
  uint32_t batch_rows;
  uint32_t valid_rows;
  Sharing sharing;
  uint64_t cache_slot;
  Sample first;   // Of the batch.
  Sample before;  // Of the row before `first_row`, or of the last row.
};

enum class Outcome : uint32_t { kOk, kFailed, kCancelled };

// Followed by the error's text.
struct DoneRecord {
  uint64_t task;
  uint64_t bytes;  // The slot's size in use.
  TaskStats stats;
  Outcome outcome;
  uint32_t unused;
};

// Followed by the error's text.
struct ReadyRecord {
  uint64_t batch;
  uint64_t bytes;
  uint32_t rows;
  Outcome outcome;
};

// A trainer that holds more batches than this gets copies.
inline constexpr uint32_t kMaxLentSlots = 8;
inline constexpr size_t kMaxErrorBytes = 8000;
inline constexpr size_t kFieldAlignment = 64;

constexpr uint64_t AlignField(uint64_t offset) {
  return (offset + kFieldAlignment - 1) / kFieldAlignment * kFieldAlignment;
}

// A view of the start of a slot, which says which sample each row holds and whether it is valid.
class SlotHeader {
 public:
  static constexpr uint64_t ValidOffset(uint64_t rows) { return rows * sizeof(uint64_t); }
  static constexpr uint64_t Bytes(uint64_t rows) { return ValidOffset(rows) + rows * sizeof(bool); }

  SlotHeader(std::byte* slot, uint32_t rows) : slot_(slot), rows_(rows) {}

  std::span<uint64_t> indices() const { return {reinterpret_cast<uint64_t*>(slot_), rows_}; }
  std::span<bool> valid() const {
    return {reinterpret_cast<bool*>(slot_ + ValidOffset(rows_)), rows_};
  }

  // Notes that `row` was asked to hold the sample `requested` and holds the sample `loaded`. The
  // row is valid unless those differ, or it is padding, as the rows from `valid_rows` on are.
  void Record(uint32_t row, uint64_t requested, uint64_t loaded, uint32_t valid_rows) const {
    indices()[row] = loaded;
    valid()[row] = row < valid_rows && loaded == requested;
  }

 private:
  std::byte* slot_;
  uint32_t rows_;
};

constexpr uint64_t FirstFieldOffset(uint64_t rows) { return AlignField(SlotHeader::Bytes(rows)); }

static_assert(std::atomic<uint64_t>::is_always_lock_free);
static_assert(sizeof(DuplexHeader) == 512);
static_assert(sizeof(RequestRecord) == 48 && sizeof(TaskRecord) == 96);
static_assert(sizeof(DoneRecord) == 88 && sizeof(ReadyRecord) == 24);

}  // namespace seedfeed
