#include "server/worker/native.h"

#include <sys/prctl.h>

#include "common/ipc/process.h"
#include "server/sources/dataset.h"
#include "server/worker/link.h"

namespace seedfeed {
namespace {

Dataset& DatasetOf(WorkerLink::Job& job) {
  if (!job.context) {
    proto::Open open;
    open.ParseFromString(job.open);
    job.context = std::make_shared<Dataset>(open, job.segments);
    job.segments.clear();
  }
  return *static_cast<Dataset*>(job.context.get());
}

// Returns the batch's size.
uint64_t FillRows(WorkerLink& link, const WorkerLink::Task& task, Arena& arena,
                  std::vector<std::byte*>& fields) {
  Dataset& dataset = DatasetOf(*task.job);
  const BatchLayout& layout = dataset.layout();
  const uint32_t rows = task.record.batch_rows;
  std::byte* slot = link.Slot(layout.Bytes(rows)).data();
  fields.resize(layout.fields().size());
  uint32_t row = task.record.first_row;
  for (const Sample& sample : task.samples) {
    link.Working(row);
    for (size_t i = 0; i < fields.size(); ++i) {
      fields[i] = slot + layout.Offset(i, rows) + row * layout.fields()[i].row_bytes;
    }
    link.Label(row++, dataset.Load(task.KeyOf(sample), fields, arena));
  }
  return layout.Bytes(rows);
}

}  // namespace

void RunNativeWorker() {
  prctl(PR_SET_NAME, "seedfeed-worker");
  DieWith(getppid());
  Fds fds;
  for (size_t i = 0; i < kWorkerFds; ++i) fds.push_back(Share(PassedFd(static_cast<int>(i))));
  WorkerLink link(fds);
  Arena arena;
  std::vector<std::byte*> fields;
  try {
    for (;;) {
      const WorkerLink::Task& task = link.Next();
      try {
        link.Succeed(FillRows(link, task, arena, fields));
      } catch (const Error& error) {
        link.Fail(error.what());
      }
    }
  } catch (const Disconnected&) {
    return;
  }
}

void RunScanner() {
  using Clock = std::chrono::steady_clock;
  constexpr auto kReportEvery = std::chrono::milliseconds(250);
  prctl(PR_SET_NAME, "seedfeed-scan");
  DieWith(getppid());
  Wire wire(PassedFd(0));
  proto::ToClient reply;
  try {
    proto::Source source;
    wire.Await(source);
    Clock::time_point due = Clock::now() + kReportEvery;
    Scanned scanned = Scan(source, [&](uint64_t found) {
      if (Clock::now() < due) return;
      due = Clock::now() + kReportEvery;
      reply.set_scanned_so_far(found);
      wire.Send(reply);
    });
    *reply.mutable_catalog() = std::move(scanned.catalog);
    wire.Send(reply, {scanned.index});
  } catch (const Error& error) {
    reply.set_failure(error.what());
    wire.Send(reply);
  }
  wire.Drain();
}

}  // namespace seedfeed
