#include "server/coordinator/job.h"

#include "common/base/fail.h"
#include "common/base/job.h"
#include "common/base/limits.h"

namespace seedfeed {
namespace {

const proto::Job& Checked(const proto::Job& job) {
  CheckJob(job);
  if (job.sampler().has_weighted()) Fail("a weighted order must be drawn by the client");
  return job;
}

// Enough to cover a trainer's uneven steps, and to give every worker rows to fill.
uint64_t DefaultPrefetch(uint64_t batch_bytes, uint64_t batch_size, uint64_t workers) {
  const uint64_t by_size = std::clamp<uint64_t>((uint64_t{32} << 20) / batch_bytes, 4, 32);
  return std::clamp<uint64_t>(workers * 8 / batch_size, by_size, kMaxPrefetch);
}

}  // namespace

Job::Job(EventLoop& loop, WorkerPool& pool, const proto::Open& open, Fds segments,
         uint64_t memory_in_use, OnFault on_fault)
    : pool_(pool),
      open_(open),
      segments_(std::move(segments)),
      on_fault_(std::move(on_fault)),
      plan_(Checked(open.job()), open.samples()) {
  open_.mutable_catalog()->clear_classes();
  if (!open.has_python()) {
    if (pool.size() == 0) Fail("this daemon has no native workers");
    dataset_.emplace(open, segments_);
    *opened_.mutable_fields() = DeliveredFields(open.job().source(), open.catalog());
  }
  SizeSlots(memory_in_use);
  slots_ = MakeSegment("seedfeed-slots", opened_.slots() * opened_.slot_bytes());
  slot_taken_.resize(opened_.slots());
  const uint64_t largest_request = sizeof(RequestRecord) + open.job().batch_size() * sizeof(Sample);
  duplex_ =
      Duplex::Create(std::max(opened_.slots() * RingBytes(sizeof(ReadyRecord) + kMaxErrorBytes),
                              2 * RingBytes(largest_request)),
                     client_fds_);
  listening_ = loop.OnReadable(duplex_->doorbell(), [this] { ReadRequests(); });
  const std::chrono::duration<double> timeout(open.job().timeout());
  id_ = pool.Add(
      *this, {.splittable = dataset_.has_value(), .timeout = std::chrono::ceil<Duration>(timeout)});
}

Job::~Job() { pool_.Remove(id_); }

void Job::SizeSlots(uint64_t memory_in_use) {
  const Limits& limits = Limits::Get();
  const proto::Job& job = open_.job();
  uint64_t bytes = limits.batch_bytes.value();  // A Python batch's size is not known ahead.
  uint64_t prefetch =
      job.has_prefetch() ? job.prefetch() : std::min(2 * pool_.size(), kMaxPrefetch);
  if (dataset_) {
    bytes = dataset_->layout().Bytes(job.batch_size());
    limits.batch_bytes.Check("the size of a batch in bytes", bytes);
    if (!job.has_prefetch()) {
      const uint64_t room = (limits.prefetch_bytes.value() - memory_in_use) / bytes;
      prefetch =
          std::clamp<uint64_t>(room, 1, DefaultPrefetch(bytes, job.batch_size(), pool_.size()));
    }
    memory_ = prefetch * bytes;
    limits.prefetch_bytes.Check("the memory for this daemon's prefetched batches",
                                memory_in_use + memory_);
  }
  constexpr uint64_t kLargestPage = 1 << 16;
  opened_.set_prefetch(static_cast<uint32_t>(prefetch));
  opened_.set_slots(opened_.prefetch() + kMaxLentSlots + 2);
  opened_.set_slot_bytes((bytes + kLargestPage - 1) / kLargestPage * kLargestPage);
}

Fds Job::Announce(proto::Opened& opened) {
  opened = opened_;
  client_fds_.push_back(slots_);
  return std::move(client_fds_);
}

void Job::ReadRequests() {
  duplex_->Hush();
  try {
    // Bounded, so that a client that never stops writing cannot hold the loop.
    for (size_t taken = 0; taken < slot_taken_.size(); ++taken) {
      const Record* record = duplex_->Receive();
      if (record == nullptr) break;
      Accept(*record);
    }
    if (!duplex_->MaySleep()) duplex_->Remind();
  } catch (const Error& error) {
    Abort(error.what());
  }
  pool_.Dispatch();
}

void Job::Accept(const Record& record) {
  const auto request = record.head<RequestRecord>();
  if (request.kind == RequestKind::kCancel) return pool_.scheduler().Cancel(id_, request.batch);
  if (request.slot >= slot_taken_.size() || slot_taken_[request.slot] ||
      batches_.contains(request.batch)) {
    Fail("the client asked for a batch in slot {}, which is not free", request.slot);
  }
  const std::span<const Sample> given = record.items<RequestRecord, Sample>();
  if (given.size() > open_.job().batch_size()) {
    Fail("the client asked for {} rows in a batch of {}", given.size(), open_.job().batch_size());
  }
  Batch batch{request, {given.begin(), given.end()}};
  if (given.empty()) {
    if (!plan_.HasStep(request.position)) Fail("there is no step at position {}", request.position);
    plan_.Deal({request.seed, request.epoch, request.position}, batch.samples);
    batch.request.valid_rows = plan_.ValidRows(request.position);
  }
  slot_taken_[request.slot] = true;
  pool_.scheduler().Submit(id_, request.batch, static_cast<uint32_t>(batch.samples.size()),
                           request.kind == RequestKind::kUrgent);
  batches_.emplace(request.batch, std::move(batch));
}

Fds Job::Introduce(proto::AddJob& message) const {
  message.set_slot_bytes(opened_.slot_bytes());
  if (dataset_) message.set_open(open_.SerializeAsString());
  Fds fds{slots_};
  fds.insert(fds.end(), segments_.begin(), segments_.end());
  return fds;
}

std::span<const Sample> Job::Describe(BatchId batch, TaskRecord& record) const {
  const auto& [request, samples] = batches_.at(batch);
  record.seed = request.seed;
  record.epoch = request.epoch;
  record.slot = request.slot;
  record.batch_rows = static_cast<uint32_t>(samples.size());
  record.valid_rows = request.valid_rows;
  return samples;
}

std::string Job::Name(BatchId batch, uint32_t row) const {
  const auto& [request, samples] = batches_.at(batch);
  if (row == kNoRow) {
    return fmt::format("the batch at position {} of epoch {}", request.position, request.epoch);
  }
  try {
    if (dataset_) return dataset_->Name(samples[row].index);
  } catch (const Error& error) {
    return error.what();
  }
  return fmt::format("sample {}", samples[row].index);
}

void Job::Deliver(BatchId batch, const Scheduler::Result& result) {
  const auto done = batches_.extract(batch);
  slot_taken_[done.mapped().request.slot] = false;
  const ReadyRecord ready{batch, result.bytes, static_cast<uint32_t>(done.mapped().samples.size()),
                          result.outcome};
  const std::string_view error = std::string_view(result.error).substr(0, kMaxErrorBytes);
  try {
    if (!duplex_->Send(ready, std::span<const char>(error)))
      Fail("the client does not read its ring");
  } catch (const Error& fault) {
    Abort(fault.what());
  }
}

void Job::Abort(const std::string& fault) {
  listening_.reset();
  on_fault_(fault);
}

}  // namespace seedfeed
