#include "server/worker/template_starter.h"

#include "common/base/fail.h"
#include "common/ipc/process.h"
#include "common/ipc/segment.h"
#include "common/ipc/wire.h"
#include "proto/worker.pb.h"

namespace seedfeed {

void BecomeTemplate() {
  try {
    const Mapping bytes(PassedFd(1), Mapping::kRead);
    proto::PythonCommand command;
    if (!command.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
      Fail("the Python job's command is damaged");
    }
    Fds output{Share(PassedFd(2)), Share(PassedFd(3))};
    if (command.output_in_envelope()) output = LookInEnvelope(*output[0]);
    dup2(output.at(0)->get(), STDOUT_FILENO);
    dup2(output.at(1)->get(), STDERR_FILENO);
    if (!command.directory().empty() && chdir(command.directory().c_str()) != 0) {
      FailErrno("cannot enter the trainer's working directory, {}", command.directory());
    }
    proto::WorkerHello entered;
    entered.set_pid(getpid());
    Wire(Duplicate(kFirstPassedFd)).Send(entered);
    Exec({command.argv().begin(), command.argv().end()},
         {command.environment().begin(), command.environment().end()});
  } catch (const Error& error) {
    proto::WorkerHello message;
    message.set_failure(error.what());
    Wire(PassedFd(0)).Send(message);
    _exit(1);
  }
}

}  // namespace seedfeed
