#include "server/coordinator/session.h"

#include <spdlog/spdlog.h>

#include "common/base/job.h"
#include "common/ipc/handshake.h"

namespace seedfeed {

Session::Session(Daemon& daemon, Fd socket, bool status_only, EventLoop::Callback on_end)
    : daemon_(daemon),
      loop_(daemon.resources.loop),
      on_end_(std::move(on_end)),
      status_only_(status_only),
      trainer_pid_(CheckPeerUser(socket)),
      client_(
          loop_, std::move(socket), [this](Wire& wire) { Read(wire); },
          [this](const std::string& fault) { End(fault); }) {
  session_stats_.trainer_pid = trainer_pid_;
}

void Session::Read(Wire& wire) {
  proto::ToDaemon message;
  std::optional<Fds> fds = wire.Receive(message);
  if (!fds || ending_) return;
  if (message.has_hello() == greeted_) Fail("a client must say hello first, and once");
  if (status_only_ && greeted_ && !message.has_status()) Fail("this socket gives only the status");
  switch (message.kind_case()) {
    case proto::ToDaemon::kHello:
      return Greet(message.hello(), *fds);
    case proto::ToDaemon::kScan:
      return StartScan(message.scan(), 1);
    case proto::ToDaemon::kOpen:
      return Open(message.open(), std::move(*fds));
    case proto::ToDaemon::kStatus:
      return SendStatus(message.status().all_jobs());
    case proto::ToDaemon::KIND_NOT_SET:
      Fail("this daemon, Seedfeed {}, does not know the client's request", SEEDFEED_VERSION);
  }
}

void Session::Greet(const proto::Hello& hello, const Fds& fds) {
  CheckCompatible(hello, OwnHello());
  greeted_ = true;
  if (!fds.empty()) {
    // The trainer's pidfd is watched too, because a child that it forked may keep the socket open
    // after it has died.
    trainer_ = fds[0];
    trainer_exit_ = loop_.OnReadable(trainer_->get(), [this] { End(""); });
  }
  proto::ToClient reply;
  *reply.mutable_hello() = OwnHello();
  client_.Send(reply);
}

void Session::StartScan(const proto::Source& source, int tries) {
  auto [ours, theirs] = SocketPair();
  scanner_ = daemon_.children.Adopt(SpawnSelf("scanner", {Share(std::move(theirs))}), [](int) {});
  const auto answered = std::make_shared<bool>(false);
  scanner_peer_.emplace(
      loop_, std::move(ours),
      [this, answered](Wire& wire) {
        proto::ToClient reply;
        std::optional<Fds> fds = wire.Receive(reply);
        if (!fds) return;
        *answered = !reply.has_scanned_so_far();
        client_.Send(reply, std::move(*fds));
      },
      [this, answered, source, tries](const std::string& fault) {
        scanner_peer_.reset();
        try {
          if (!fault.empty()) throw Error(fault);
          if (*answered) return;
          if (tries == Scheduler::kMaxDeaths) Fail("the scan of the dataset died {} times", tries);
          StartScan(source, tries + 1);
        } catch (const std::exception& error) {
          End(error.what());
        }
      });
  scanner_peer_->Send(source);
}

void Session::PreparePythonPool(const proto::Open& open, Fds& fds) {
  CheckJob(open.job());
  const proto::PythonCommand& command = open.python();
  if (fds.size() < (command.snapshot() ? 1 : 3)) Fail("the Python job came without its dataset");
  if (command.workers() > kMaxWorkers) {
    Fail("num_workers must be at most {}, not {}", kMaxWorkers, command.workers());
  }
  if (!python_pool_ || !open.has_workers_id() || open.workers_id() != workers_id_ ||
      command.workers() != python_pool_->size() ||
      open.job().batch_size() > python_pool_->max_task_samples()) {
    EndPythonPool();
    Launcher* launcher = nullptr;
    if (command.snapshot()) {
      template_.reset();
      launcher = &snapshot_.emplace(loop_, *fds[0]);
    } else if (template_ && template_->Runs(command)) {
      launcher = &*template_;
    } else {
      launcher = &template_.emplace(loop_, daemon_.children, command, fds[1], fds[2]);
    }
    python_pool_.emplace(loop_, daemon_.children, *launcher, command.workers(),
                         open.job().batch_size());
    workers_id_ = open.workers_id();
  }
  if (command.snapshot()) {
    fds.erase(fds.begin());
  } else {
    fds.erase(fds.begin() + 1, fds.begin() + 3);
  }
}

void Session::EndPythonPool() {
  if (python_pool_) earlier_restarts_ += python_pool_->restarts();
  python_pool_.reset();
  snapshot_.reset();
}

void Session::Open(const proto::Open& open, Fds fds) {
  job_.reset();
  daemon_.native_pool.Dispatch();  // Another job may have been waiting for this one's batches.
  if (open.has_python()) {
    PreparePythonPool(open, fds);
  } else {
    EndPythonPool();
  }
  job_.emplace(daemon_.resources, python_pool_ ? *python_pool_ : daemon_.native_pool, open,
               std::move(fds), session_stats_, [this](const std::string& fault) { End(fault); });
  proto::ToClient reply;
  Fds shared = job_->Announce(*reply.mutable_opened());
  client_.Send(reply, std::move(shared));
}

void Session::Report(proto::Status& status) const {
  if (!job_) return;
  const WorkerPool& pool = python_pool_ ? *python_pool_ : daemon_.native_pool;
  proto::JobStatus& job = *status.add_jobs();
  job.set_id(client_.fd());
  job.set_trainer_pid(trainer_pid_);
  for (const pid_t pid : pool.pids()) job.add_worker_pids(pid);
  job.set_worker_restarts(earlier_restarts_ + pool.restarts());
  seedfeed::Report(session_stats_, job_->trainer(), daemon_.cores, job);
  const WorkerPool::Stall stall = job_->stall();
  job.set_stall(stall.text);
  job.set_stall_seconds(std::chrono::duration<double>(stall.length).count());
  if (stall.severe) job.set_verdict("the job is stalled: " + stall.text);
}

void Session::SendStatus(bool all_jobs) {
  proto::ToClient reply;
  *reply.mutable_status() = daemon_.status(all_jobs);
  if (!all_jobs) Report(*reply.mutable_status());
  client_.Send(reply);
}

void Session::End(const std::string& fault) {
  if (ending_) return;
  ending_ = loop_.After({}, on_end_);
  if (fault.empty()) return;
  spdlog::info("dropping a client: {}", fault);
  proto::ToClient failure;
  failure.set_failure(fault);
  try {
    client_.Send(failure);
  } catch (const Error& error) {
    spdlog::info("and it cannot be told why: {}", error.what());
  }
}

}  // namespace seedfeed
