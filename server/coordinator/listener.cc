#include "server/coordinator/listener.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base/fail.h"
#include "common/ipc/wire.h"

namespace seedfeed {

Listener::Listener(std::filesystem::path path) : path_(std::move(path)), socket_(UnixSocket()) {
  const sockaddr_un address = SocketAddress(path_);
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  if (path_.native().starts_with('\0')) {
    if (bind(fd(), name, sizeof address) != 0 || listen(fd(), SOMAXCONN) != 0) {
      FailErrno("cannot listen for requests for the status");
    }
    return;
  }
  // The folder stays locked until this daemon listens, so that if two start together, one sees the
  // other.
  const Fd folder(
      open(std::filesystem::absolute(path_).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  for (int tries = 0; folder && tries < 100 && flock(folder.get(), LOCK_EX | LOCK_NB) != 0;
       ++tries) {
    usleep(10'000);
  }
  if (lstat(path_.c_str(), &file_) == 0) {
    if (!S_ISSOCK(file_.st_mode)) Fail("{} exists and is not a socket", path_.native());
    if (connect(UnixSocket().get(), name, sizeof address) == 0 || errno == EAGAIN) {
      Fail("another daemon is already serving {}", path_.native());
    }
    if (errno != ECONNREFUSED || unlink(path_.c_str()) != 0) {
      FailErrno("cannot take over {}", path_.native());
    }
  }
  const mode_t mask = umask(0177);
  const bool bound = bind(fd(), name, sizeof address) == 0;
  umask(mask);
  if (!bound || listen(fd(), SOMAXCONN) != 0 || lstat(path_.c_str(), &file_) != 0) {
    FailErrno("cannot listen on {}", path_.native());
  }
}

Listener::~Listener() {
  struct stat now {};
  if (lstat(path_.c_str(), &now) == 0 && now.st_ino == file_.st_ino && now.st_dev == file_.st_dev) {
    unlink(path_.c_str());
  }
}

Fd Listener::Accept(bool& starved) {
  if (!spare_) spare_ = Fd(open("/dev/null", O_RDONLY | O_CLOEXEC));
  Fd client(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
  starved = !client && (errno == EMFILE || errno == ENFILE);
  if (!starved) return client;
  spare_ = Fd();
  return Fd(accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC));
}

}  // namespace seedfeed
