// The specification of the rings and the slots in shared memory. Raise kLayoutVersion for any
// change that an older client would meet. docs/architecture.md lists the other shared layouts.
//
// Any process may be killed between two instructions, and a client may write anything into its own
// segments. So no lock is shared, and a reader copies each value once and checks the copy. Each
// word has one writer, except a heap's count, and `asleep`, which is only a hint.
//
// A duplex segment joins the coordinator to one client or one worker:
//
//   | DuplexHeader | bytes of the ring to the coordinator | bytes of the ring from it |
//
//   client --RequestRecord--> coordinator --TaskRecord--> worker
//   client <---ReadyRecord--- coordinator <--DoneRecord-- worker
//
// Each open job has a slots segment. It is sparse, and slot i starts at i * slot_bytes. A slot
// changes hands like this:
//
//   free --request--> the coordinator's --ready--> the client's --last view dies--> free
//
// The coordinator gives a slot back only when no live worker has a task in it. A slot holds:
//
//   | uint64 indices[rows] | uint8 valid[rows] | field 0 | field 1 | ...
//
// Each field starts on a multiple of kFieldAlignment. A ragged field holds a RaggedRow for each
// row. The values of such rows lie in a heap after the last field, in no particular order:
//
//   ... | last field | uint64 bytes taken, padded to kFieldAlignment | values | values | ...
//
// The coordinator sets the count to 0 when it accepts the request. A worker takes room by adding to
// it atomically, so a kill loses only that room.
//
// A Python batch has one field, of any size. If its step has `objects`, the client puts them at the
// slot's very end, followed by their size as a uint64, before it sends the request. A batch cache
// (server/coordinator/batch_cache.h) has slots of the same form, which only workers map.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/base/trace.h"
#include "common/stream/order.h"

namespace seedfeed {

inline constexpr uint32_t kLayoutVersion = 1;

// A ring holds records, and wraps at its end. Each record is a uint32 size and that many bytes.
struct RingHeader {
  alignas(64) std::atomic<uint64_t> written;  // The total of bytes that the writer has published.
  alignas(64) std::atomic<uint64_t> read;     // The total of bytes that the reader has consumed.
  alignas(64) std::atomic<uint32_t> asleep;   // The reader wants its doorbell rung.
};

inline constexpr uint32_t kNoRow = UINT32_MAX;
inline constexpr uint32_t kSettingUp = UINT32_MAX - 1;
inline constexpr uint32_t kAllRows = UINT32_MAX - 2;  // The rows are read or collated together.

// A worker shows here what it is doing. The coordinator reads it to detect a stall, and to name the
// sample on which a worker died.
struct WorkerStatus {
  // The high half is the task's id, cut to 32 bits. The low half is the row, or a value above.
  alignas(64) std::atomic<uint64_t> task_and_row;
  // The coordinator sets this when it lets the worker go. A worker that shares locks with its
  // trainer must not be killed while it holds one, so it exits by itself before its next sample.
  std::atomic<bool> dismissed;
};

// A client shows here what it has handed to its trainer. The values are used only for the status.
struct TrainerStatus {
  alignas(64) std::atomic<uint64_t> epoch;
  std::atomic<uint64_t> position;
  std::atomic<uint64_t> batches;
  std::atomic<uint64_t> samples;
  // These three leave out the wait for the first batch, which includes starting up.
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
  kPrefetch,  // Delivered after the earlier requests.
  kUrgent,    // Delivered before the earlier requests.
  kCancel,    // Cancels the request `batch`. That request is still answered, which frees its slot.
};

// The record is followed by the batch's Samples. If there are none, the coordinator deals them from
// its Plan.
struct RequestRecord {
  uint64_t batch;
  uint64_t seed;
  uint64_t epoch;
  uint64_t position;
  uint32_t slot;
  RequestKind kind;
  uint32_t valid_rows;   // Used only if Samples follow.
  uint32_t has_objects;  // It is 1 if the client has put a Step's objects at the slot's end.
};

// How a task uses the batch cache.
enum class Sharing : uint16_t {
  // Make the rows directly in the client's slot.
  kAlone,
  kLead,    // Make the rows in the batch cache, then copy them to the client's slot.
  kFollow,  // Copy the rows from the batch cache, where another job's task made them.
};

// A task may list further samples after its own. This says what they are for.
enum class Further : uint8_t {
  kOfThisEpoch,  // Samples to read ahead.
  // The task's samples that have been reported as bad, whose files the user may have mended.
  kMended,
  kOfNextEpoch,  // Samples to read ahead, whose crops are drawn for the next epoch.
};

// The record is followed by one Sample for each of its rows, and then by the further samples.
// A record with no rows tells the worker to forget the job, and is not answered.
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
  uint8_t has_objects;  // This is copied from the request.
  Further further;
  uint64_t cache_slot;
  Sample first;   // The batch's first sample, for MixUp and CutMix.
  Sample before;  // The sample in the row before `first_row`. Row 0 comes after the last row.
};

enum class Outcome : uint32_t { kOk, kFailed, kCancelled };

// The record is followed by the text of the error, if there is one.
struct DoneRecord {
  uint64_t task;
  // The number of the slot's bytes that the batch needs, as far as this task knows. If the task
  // failed on a bad sample, it is that sample's index plus 1.
  uint64_t bytes;
  TaskStats stats;
  Outcome outcome;
  uint16_t raised;  // Not 0 if the slot holds a Python exception in place of a batch.
  uint16_t seek_decodes;
};

// The record is followed by the text of the error, if there is one.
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

// Says where one row of a ragged field is.
struct RaggedRow {
  uint64_t offset;                  // It counts from the start of the slot.
  std::array<uint64_t, 3> extents;  // These take the places of the -1s in the field's shape.
};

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
static_assert(sizeof(RaggedRow) == 32);

}  // namespace seedfeed
