#include "server/worker/link.h"

#include <fstream>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "proto/worker.pb.h"

namespace seedfeed {

WorkerLink::WorkerLink(const Fds& fds)
    : wire_(fds.at(0)), duplex_(Duplex::Join(std::span(fds).subspan(1))) {
  // When memory runs out, the kernel should take a worker, which is replaced, and not a trainer.
  std::ofstream("/proc/self/oom_score_adj") << 1000;
}

void WorkerLink::ReadSocket() {
  proto::ToWorker message;
  while (const std::optional<Fds> fds = wire_.Receive(message)) {
    Job& job = jobs_[message.add_job().job()];
    job.open = message.add_job().open();
    job.slot_bytes = message.add_job().slot_bytes();
    job.slots = fds->at(0);
    job.segments.assign(fds->begin() + 1, fds->end());
  }
}

WorkerLink::Job& WorkerLink::FirstJob() {
  while (jobs_.empty()) {
    if (wire_.Wait(-1)) ReadSocket();
  }
  return jobs_.begin()->second;
}

const WorkerLink::Task& WorkerLink::Next() {
  for (;;) {
    const Record* record = duplex_.Receive();
    if (record == nullptr) {
      if (!duplex_.MaySleep()) continue;
      if (wire_.Wait(-1, duplex_.doorbell())) ReadSocket();
      duplex_.Hush();
      continue;
    }
    task_ = {record->head<TaskRecord>(), record->items<TaskRecord, Sample>(), nullptr};
    if (task_.samples.empty()) {
      jobs_.erase(task_.record.job);
      continue;
    }
    while (!jobs_.contains(task_.record.job)) {
      if (wire_.Wait(-1)) ReadSocket();
    }
    task_.job = &jobs_[task_.record.job];
    started_ = std::chrono::steady_clock::now();
    Working(kNoRow);
    return task_;
  }
}

void WorkerLink::Working(uint32_t row) {
  duplex_.worker().task_and_row.store(task_.record.task << 32 | row, std::memory_order_relaxed);
}

const Mapping& WorkerLink::Slot(uint64_t bytes) {
  Job& job = *task_.job;
  const uint32_t slot = task_.record.slot;
  if (job.mapped.size() <= slot) job.mapped.resize(slot + 1);
  if (job.mapped[slot].size() < bytes) {
    Limits::Get().batch_bytes.Check("the size of a batch", bytes);
    Reserve(*job.slots, slot * job.slot_bytes, bytes);
    job.mapped[slot] = Mapping(*job.slots, Mapping::kReadWrite, slot * job.slot_bytes, bytes);
  }
  return job.mapped[slot];
}

void WorkerLink::Label(uint32_t row, uint64_t index) {
  const TaskRecord& record = task_.record;
  std::byte* slot = Slot(FirstFieldOffset(record.batch_rows)).data();
  const bool valid =
      row < record.valid_rows && index == task_.samples[row - record.first_row].index;
  std::memcpy(slot + row * sizeof index, &index, sizeof index);
  slot[ValidOffset(record.batch_rows) + row] = static_cast<std::byte>(valid);
}

void WorkerLink::Finish(Outcome outcome, uint64_t bytes, std::string_view error) {
  const std::chrono::nanoseconds busy = std::chrono::steady_clock::now() - started_;
  const DoneRecord done{task_.record.task, bytes, static_cast<uint64_t>(busy.count()), outcome, 0};
  if (!duplex_.Send(done, std::span<const char>(error.substr(0, kMaxErrorBytes)))) {
    seedfeed::Fail("the coordinator sent more tasks than it left room to answer");
  }
}

}  // namespace seedfeed
