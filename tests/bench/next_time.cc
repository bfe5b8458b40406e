// next_time SEEDFEED JOB_JSON: the median microseconds that taking a ready batch costs.
#include <seedfeed/loader.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <thread>

int main(int argc, char** argv) {
  using Clock = std::chrono::steady_clock;
  if (argc != 3) return 2;
  seedfeed::Loader loader(argv[2], {.workers = 2, .executable = argv[1]});
  std::vector<double> times;
  for (auto batch = loader.begin(); times.size() < 2000;) {
    // A step of training, during which the workers catch up.
    const auto until = Clock::now() + std::chrono::microseconds(500);
    while (Clock::now() < until) std::this_thread::yield();
    const auto start = Clock::now();
    ++batch;
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << '\n';
}
