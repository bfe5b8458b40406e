#include "server/cache/seek_cache.h"

#include <gtest/gtest.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include <csignal>

namespace seedfeed {
namespace {

class SeekCacheTest : public ::testing::Test {
 protected:
  using Table = std::vector<uint8_t>;

  ImageId Id(uint64_t number) const { return {file_, number, 0}; }
  static Table TableFor(uint64_t number) {
    return Table(2000 + number, static_cast<uint8_t>(number));
  }

  std::optional<Table> Find(const SeekCache& cache, uint64_t number) {
    arena_.Reset();
    const auto found = cache.Find(Id(number), arena_);
    return found ? std::optional(Table(found->begin(), found->end())) : std::nullopt;
  }

  InputFile file_{"/proc/self/exe"};
  Arena arena_;
};

TEST_F(SeekCacheTest, ItKeepsTablesUntilItsBudgetIsSpent) {
  for (const auto& [budget, least] : {std::pair(1, 0), {1024, 0}, {4096, 1}, {1'000'000, 430}}) {
    SeekCache cache(SeekCache::Create(budget));
    int kept = 0;
    for (uint64_t i = 0; i < 600; ++i) cache.Insert(Id(i), TableFor(i));
    for (uint64_t i = 0; i < 600; ++i) {
      const std::optional<Table> found = Find(cache, i);
      EXPECT_TRUE(!found || *found == TableFor(i));
      kept += found ? 1 : 0;
    }
    EXPECT_GE(kept, least);
    EXPECT_LE(kept * 2000, budget);
  }
}

TEST_F(SeekCacheTest, ALaterInsertReplacesAnEarlierOne) {
  SeekCache cache(SeekCache::Create(1 << 20));
  cache.Insert(Id(0), TableFor(0));
  cache.Insert(Id(0), {});
  EXPECT_EQ(Find(cache, 0), Table());
}

TEST_F(SeekCacheTest, NoDamagedByteGivesAWrongTable) {
  const SharedFd segment = SeekCache::Create(8192);
  const Mapping bytes(*segment, Mapping::kReadWrite);
  SeekCache cache(segment);
  cache.Insert(Id(0), TableFor(0));
  cache.Insert(Id(1), TableFor(1));
  int lost = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto flip = static_cast<std::byte>(1 << i % 7);
    bytes.data()[i] ^= flip;
    const std::optional<Table> found = Find(cache, 1);
    EXPECT_TRUE(!found || *found == TableFor(1)) << i;
    lost += found ? 0 : 1;
    bytes.data()[i] ^= flip;
  }
  EXPECT_GT(lost, TableFor(1).size());
}

// A kill leaves the segment as it was after some instruction. So this steps a writer through an
// insert, and after each instruction checks a copy of the segment.
TEST_F(SeekCacheTest, AWriterKilledAtAnyInstructionLosesOnlyItsOwnTable) {
  constexpr uint64_t kBudget = 16384;
  const SharedFd segment = SeekCache::Create(kBudget);
  SeekCache cache(segment);
  cache.Insert(Id(0), TableFor(0));
  const ImageId id = Id(1);
  const Table table = TableFor(1);
  const pid_t writer = fork();
  if (writer == 0) {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) _exit(1);
    raise(SIGSTOP);
    cache.Insert(id, table);
    _exit(0);
  }
  const Mapping live(*segment, Mapping::kReadWrite);
  const SharedFd copy = SeekCache::Create(kBudget);
  const Mapping after_kill(*copy, Mapping::kReadWrite);
  SeekCache survivor(copy);
  std::array<int, 2> by_whether_published{};
  int status = 0;
  while (waitpid(writer, &status, 0) == writer && WIFSTOPPED(status)) {
    std::memcpy(after_kill.data(), live.data(), kBudget);
    const bool published = Find(survivor, 1).has_value();
    ++by_whether_published[published ? 1 : 0];
    if (!published) survivor.Insert(id, table);
    survivor.Insert(Id(2), TableFor(2));
    for (uint64_t i = 0; i < 3; ++i) EXPECT_EQ(Find(survivor, i), TableFor(i));
    ptrace(PTRACE_SINGLESTEP, writer, nullptr, nullptr);
  }
  if (WIFEXITED(status) && WEXITSTATUS(status) == 1) GTEST_SKIP() << "ptrace is not allowed here";
  EXPECT_GT(by_whether_published[0], 100);
  EXPECT_GT(by_whether_published[1], 0);
}

}  // namespace
}  // namespace seedfeed
