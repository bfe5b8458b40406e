#include "client/cpp/forks.h"

#include <pthread.h>

#include <atomic>

namespace seedfeed {
namespace {

std::atomic<uint64_t> forks;
std::atomic<uint64_t> generation;

void Register() {
  [[maybe_unused]] static const int once =
      pthread_atfork([] { ++forks; }, nullptr, [] { ++generation; });
}

}  // namespace

uint64_t ForkCount() {
  Register();
  return forks;
}

ForkDetector::ForkDetector() : generation_(generation) { Register(); }

bool ForkDetector::inherited() const { return generation_ != generation; }

}  // namespace seedfeed
