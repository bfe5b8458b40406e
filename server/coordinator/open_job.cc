#include "server/coordinator/open_job.h"

#include "common/base/fail.h"
#include "common/base/hash.h"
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

// The same for jobs whose batches are the same, given the same seed and samples.
// Rank and timeout count too: another rank never wants a batch, and a wait must end as its own
// would.
std::string Identity(const proto::Open& open, uint64_t slot_bytes) {
  const proto::Job& job = open.job();
  return fmt::format("{} {} {} {} {} {} {} {} {}", slot_bytes, open.catalog().fingerprint(),
                     open.catalog().file_versions(), open.subset_hash(), job.batch_size(),
                     job.rank(), job.on_error(), job.timeout(), job.source().SerializeAsString());
}

BatchCache::Key KeyOf(const RequestRecord& request, std::span<const Sample> samples) {
  const XXH128_hash_t hash = XXH3_128bits_withSeed(
      samples.data(), samples.size_bytes(),
      Hash().Number(request.seed).Number(request.epoch).Number(request.valid_rows).value());
  return {hash.low64, hash.high64};
}

}  // namespace

OpenJob::OpenJob(DaemonResources& resources, WorkerPool& pool, const proto::Open& open,
                 Fds segments, JobStats& job_stats, OnFault on_fault)
    : resources_(resources),
      pool_(pool),
      job_stats_(job_stats),
      open_(open),
      segments_(std::move(segments)),
      on_fault_(std::move(on_fault)),
      plan_(Checked(open.job()), open.samples(),
            std::span(open.mix_sizes().data(), open.mix_sizes().size())) {
  open_.mutable_catalog()->clear_classes();
  if (!open.has_python()) {
    if (pool.size() == 0) Fail("this daemon has no native workers");
    *opened_.mutable_fields() = native_.emplace(open, segments_).fields();
  }
  SizeSlots();
  if (native_)
    batch_cache_ =
        resources.batch_caches.For(Identity(open_, opened_.slot_bytes()), opened_.slot_bytes());
  slots_ = MakeSegment("seedfeed-slots", opened_.slots() * opened_.slot_bytes());
  slot_taken_.resize(opened_.slots());
  const uint64_t largest_request = sizeof(RequestRecord) + open.job().batch_size() * sizeof(Sample);
  duplex_ =
      Duplex::Create(std::max(opened_.slots() * RingBytes(sizeof(ReadyRecord) + kMaxErrorBytes),
                              2 * RingBytes(largest_request)),
                     client_fds_);
  listening_ = resources.loop.OnReadable(duplex_->doorbell(), [this] { ReadRequests(); });
  const std::chrono::duration<double> timeout(open.job().timeout());
  // A task of mixed rows loads one more than it makes.
  id_ = pool.Add(*this, {.splittable = native_.has_value(),
                         .timeout = std::chrono::ceil<Duration>(timeout),
                         .least_rows = native_ && native_->blends() ? 32U : 1U});
  if (batch_cache_) batch_cache_->Join(this, std::nullopt);
  resources.prefetch_bytes += memory_;
  job_stats.prefetch_bytes = memory_;
  job_stats.source = native_ ? DescribeSource(open.job().source()) : "";
}

OpenJob::~OpenJob() {
  pool_.Remove(id_);
  resources_.prefetch_bytes -= memory_;
  if (batch_cache_) batch_cache_->Leave(this);
  for (auto& [id, batch] : batches_) batch.waiter.reset();
  for (auto& [id, batch] : batches_) OpenJob::Complete(id, false);
}

void OpenJob::SizeSlots() {
  const uint64_t memory_in_use = resources_.prefetch_bytes;
  const Limits& limits = Limits::Get();
  const proto::Job& job = open_.job();
  uint64_t bytes = limits.batch_bytes.value();  // A Python batch's size is not known ahead.
  uint64_t prefetch =
      job.has_prefetch() ? job.prefetch() : std::min(2 * pool_.size(), kMaxPrefetch);
  if (native_) {
    bytes = native_->layout().Bytes(job.batch_size());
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

Fds OpenJob::Announce(proto::Opened& opened) {
  opened = opened_;
  client_fds_.push_back(slots_);
  return std::move(client_fds_);
}

void OpenJob::ReadRequests() {
  duplex_->ClearDoorbell();
  try {
    // Bounded, so that a client that never stops writing cannot hold the loop.
    for (size_t taken = 0; taken < slot_taken_.size(); ++taken) {
      const Record* record = duplex_->Receive();
      if (record == nullptr) break;
      Accept(*record);
    }
    if (!duplex_->MaySleep()) duplex_->RingOwnDoorbell();
  } catch (const Error& error) {
    Abort(error.what());
  }
  pool_.Dispatch();
}

void OpenJob::Accept(const Record& record) {
  const auto request = record.head<RequestRecord>();
  if (request.kind == RequestKind::kCancel) {
    to_read_ahead_.clear();
    return pool_.scheduler().Cancel(id_, request.batch);
  }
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
  if (batch_cache_) Place(request.batch);
}

void OpenJob::Place(BatchId id) {
  Batch& batch = batches_.at(id);
  batch_cache_->Join(this, batch.request.seed);
  Scheduler::Work work = Scheduler::Work::kMake;
  if (batch_cache_->shared()) {
    const BatchCache::Key key = KeyOf(batch.request, batch.samples);
    if (const std::shared_ptr<BatchCache::Entry> found = batch_cache_->Find(key); !found) {
      batch.cached = batch_cache_->Start(key, batch.request.seed);
      if (batch.cached) batch.sharing = Sharing::kLead;
    } else if (found->state == BatchCache::Entry::kReady) {
      batch.cached = found;
      batch.sharing = Sharing::kFollow;
      work = Scheduler::Work::kCopy;
      ++job_stats_.shared_batches;
    } else if (batch.request.kind != RequestKind::kUrgent) {
      batch.waiter = std::make_shared<BatchCache::Waiter>([this, id] { Place(id); });
      found->waiters.push_back(batch.waiter);
      work = Scheduler::Work::kHold;
    }
  }
  pool_.scheduler().SetWork(id_, id, work);
  if (work == Scheduler::Work::kMake && cold_tasks_left_ > 0) {
    to_read_ahead_.insert(to_read_ahead_.end(), batch.samples.begin(), batch.samples.end());
  }
}

Fds OpenJob::AttachJob(proto::AddJob& message) const {
  message.set_slot_bytes(opened_.slot_bytes());
  Fds fds{slots_};
  if (native_) {
    *message.mutable_open() = open_;
    message.set_batch_cache(true);
    fds.push_back(batch_cache_->segment());
  }
  fds.insert(fds.end(), segments_.begin(), segments_.end());
  return fds;
}

std::shared_ptr<void> OpenJob::Describe(BatchId id, TaskRecord& record,
                                        std::vector<Sample>& samples) {
  const Batch& batch = batches_.at(id);
  record.seed = batch.request.seed;
  record.epoch = batch.request.epoch;
  record.slot = batch.request.slot;
  record.batch_rows = static_cast<uint32_t>(batch.samples.size());
  record.valid_rows = batch.request.valid_rows;
  record.sharing = batch.sharing;
  record.cache_slot = batch.cached ? batch.cached->slot : 0;
  record.first = batch.samples[0];
  record.before = batch.samples[(record.first_row + record.batch_rows - 1) % record.batch_rows];
  const auto first = batch.samples.begin() + record.first_row;
  samples.assign(first, first + record.rows);
  // Twice as many as it makes, so that reading pulls ahead as far as the batches asked for.
  const auto ahead =
      to_read_ahead_.begin() + std::min<ptrdiff_t>(std::ssize(to_read_ahead_), 2 * record.rows);
  samples.insert(samples.end(), to_read_ahead_.begin(), ahead);
  to_read_ahead_.erase(to_read_ahead_.begin(), ahead);
  return batch.cached;
}

void OpenJob::AddStats(const TaskStats& stats) {
  job_stats_.stats.Add(stats);
  cold_tasks_left_ = stats.blocks_read > 0 ? kColdTasks : std::max(cold_tasks_left_ - 1, 0);
}

void OpenJob::Complete(BatchId id, bool whole) {
  Batch& batch = batches_.at(id);
  batch.waiter.reset();
  const std::shared_ptr<BatchCache::Entry> entry = std::move(batch.cached);
  if (entry && batch.sharing == Sharing::kLead) entry->Settle(whole);
}

std::string OpenJob::Name(BatchId batch, uint32_t row) const {
  const RequestRecord& request = batches_.at(batch).request;
  const std::vector<Sample>& samples = batches_.at(batch).samples;
  if (row >= samples.size()) {
    return fmt::format("the batch at position {} of epoch {}", request.position, request.epoch);
  }
  try {
    if (native_) return native_->dataset().Name(samples[row].index);
  } catch (const Error& error) {
    return error.what();
  }
  return fmt::format("sample {}", samples[row].index);
}

void OpenJob::Deliver(BatchId batch, const Scheduler::Result& result) {
  const auto done = batches_.extract(batch);
  slot_taken_[done.mapped().request.slot] = false;
  if (result.outcome == Outcome::kFailed) ++job_stats_.failed_batches;
  if (!native_ && result.outcome == Outcome::kOk)
    job_stats_.prefetch_bytes = result.bytes * opened_.prefetch();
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

void OpenJob::Abort(const std::string& fault) {
  listening_.reset();
  on_fault_(fault);
}

}  // namespace seedfeed
