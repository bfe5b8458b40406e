#include "server/sources/file_index.h"

#include <array>

#include "common/base/fail.h"

namespace seedfeed {

FileIndex::FileIndex(const Fd& segment) : mapping_(segment, Mapping::kRead) {
  uint64_t count = 0;
  if (mapping_.size() >= sizeof count) std::memcpy(&count, mapping_.data(), sizeof count);
  if (count == 0 || count > (mapping_.size() - sizeof count) / sizeof(Entry)) {
    Fail("the dataset's index is damaged");
  }
  entries_ = {reinterpret_cast<const Entry*>(mapping_.data() + sizeof count), count};
  paths_ = std::string_view(reinterpret_cast<const char*>(mapping_.data()), mapping_.size())
               .substr(sizeof count + entries_.size_bytes());
}

IndexedFile FileIndex::operator[](uint64_t item) const {
  if (item >= size()) Fail("there is no sample {} among {}", item, size());
  const uint64_t begin = item == 0 ? 0 : entries_[item - 1].path_end;
  const Entry& entry = entries_[item];
  if (begin > entry.path_end || entry.path_end > paths_.size()) {
    Fail("the dataset's index is damaged");
  }
  return {paths_.substr(begin, entry.path_end - begin), entry.label};
}

void FileIndex::Builder::Add(const IndexedFile& file, uint64_t bytes) {
  paths_ += file.path;
  entries_.push_back({paths_.size(), file.label});
  hash_.Text(file.path).Number(bytes).Number(file.label);
}

SharedFd FileIndex::Builder::Finish() const {
  const uint64_t count = size();
  const std::array<std::span<const std::byte>, 3> parts{std::as_bytes(std::span(&count, 1)),
                                                        std::as_bytes(std::span(entries_)),
                                                        std::as_bytes(std::span(paths_))};
  return MakeConstantSegment("seedfeed-index", parts);
}

}  // namespace seedfeed
