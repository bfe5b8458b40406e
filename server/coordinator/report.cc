#include "server/coordinator/report.h"

#include <algorithm>

#include "common/base/text.h"

namespace seedfeed {
namespace {

constexpr const char* kCouldBeNative =
    "seedfeed.native(dataset) would run this dataset in C++, so give the loader that";

double Seconds(uint64_t nanoseconds) { return static_cast<double>(nanoseconds) * 1e-9; }

std::string Advice(const SessionStats& session_stats, const proto::JobStatus& status,
                   uint32_t cores) {
  const uint32_t workers = session_stats.workers;
  const TaskStats& stats = session_stats.tasks;
  const auto stage = std::ranges::max_element(stats.nanoseconds) - stats.nanoseconds.begin();
  if (status.store_requests() > 0 && status.store_wait_seconds() > status.worker_seconds() / 4) {
    if (status.store_retries() > status.store_requests() / 20) {
      return fmt::format("workers wait for the store, where {:.0f}% of the requests are retries",
                         100 * status.store_retries() / status.store_requests());
    }
    return status.disk_cache_hits() + status.disk_cache_misses() == 0
               ? "workers wait for the store, so set a disk cache, or use more workers"
               : "workers wait for the store, so let the disk cache fill, enlarge it or use more "
                 "workers";
  }
  const bool slow_mount = session_stats.ranges && session_stats.ranges->meter().slow_reads > 0;
  if (stage == kReadStage && (stats.blocks_read > 0 || slow_mount)) {
    return "workers wait for storage, so use faster storage, more workers or a cache";
  }
  if (session_stats.could_be_native) return kCouldBeNative;
  if (workers < cores) return fmt::format("raise the workers from {} towards {}", workers, cores);
  if (stage == kHandOverStage && status.shared_batches() > status.batches() / 2) {
    return "it copies the batches that a job like it makes, so see that one";
  }
  if (session_stats.python && !session_stats.source.empty()) {
    return "the time goes into the Python steps or collate_fn, so make more of them native or use "
           "more cores";
  }
  if (session_stats.iterable && stage == kReadStage) {
    return "the time goes into __iter__, so use a native source or more cores";
  }
  if (session_stats.python) {
    return stage == kReadStage
               ? "the time goes into __getitem__, so use a native source or more cores"
               : "the time goes into collating, so return smaller samples or use more cores";
  }
  if (stage != kDecodeStage) return "every core is in use, so use more of them or fewer ops";
  return stats.cache_hits + stats.cache_misses == 0
             ? "the time goes into decoding, so set a cache, store smaller images or use more cores"
             : "the time goes into decoding, so let the cache fill, enlarge it or use more cores";
}

}  // namespace

void Report(const SessionStats& session_stats, const TrainerStatus& trainer, uint32_t cores,
            proto::JobStatus& status) {
  const auto count = [](uint64_t number) { return static_cast<double>(number); };
  const TaskStats& stats = session_stats.tasks;
  const double seconds = Seconds(trainer.nanoseconds);
  status.set_source(session_stats.source.empty() ? "a Python dataset"
                                                 : ValidUtf8(session_stats.source));
  status.set_epoch(count(trainer.epoch));
  status.set_position(count(trainer.position));
  status.set_batches(count(trainer.batches));
  status.set_samples(count(trainer.samples));
  status.set_samples_per_second(seconds > 0 ? count(trainer.timed_samples) / seconds : 0);
  status.set_wait_seconds(Seconds(trainer.waited_nanoseconds));
  status.set_wait_share(seconds > 0 ? std::min(status.wait_seconds() / seconds, 1.0) : 0);
  status.set_replaced_samples(count(stats.substitutes));
  status.set_failed_batches(count(session_stats.failed_batches));
  status.set_shared_batches(count(session_stats.shared_batches));
  status.set_cache_hits(count(stats.cache_hits));
  status.set_cache_misses(count(stats.cache_misses));
  status.set_seek_decodes(count(session_stats.seek_decodes));
  status.set_storage_bytes(count(stats.blocks_read) * 512);
  status.set_prefetch_bytes(count(session_stats.prefetch_bytes));
  status.set_worker_seconds(Seconds(stats.busy_nanoseconds()));
  proto::JobStatus::Stages& stages = *status.mutable_stage_seconds();
  stages.set_read(Seconds(stats.nanoseconds[kReadStage]));
  stages.set_decode(Seconds(stats.nanoseconds[kDecodeStage]));
  stages.set_ops(Seconds(stats.nanoseconds[kOpsStage]));
  stages.set_hand_over(Seconds(stats.nanoseconds[kHandOverStage]));

  if (session_stats.ranges) session_stats.ranges->Report(status);

  constexpr double kHarmlessWait = 0.05;
  if (status.batches() < 2) {
    status.set_verdict("too few batches to tell");
  } else if (status.wait_share() < kHarmlessWait) {
    status.set_verdict("the loader keeps up; change nothing");
  } else {
    status.set_verdict("the loader is the bottleneck: " + Advice(session_stats, status, cores));
  }
}

}  // namespace seedfeed
