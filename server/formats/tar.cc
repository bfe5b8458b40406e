#include "server/formats/tar.h"

#include <archive.h>
#include <archive_entry.h>

#include <map>
#include <memory>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

constexpr uint64_t kBlock = 512;

// Throws if there is a long run of zeros. Short runs are normal: zeros end each archive, and a file
// may hold several archives. A run of over 64 KiB is not padding. It is what a preallocated
// download leaves when it is interrupted.
void CheckGap(uint64_t from, uint64_t to) {
  if (to > from + (64 << 10)) Fail("it is damaged: from byte {} to {} it holds nothing", from, to);
}

[[noreturn]] void FailUnreadable(const InputFile& file, const char* cause) {
  if (const std::string_view packaging = file.Packaging(); !packaging.empty()) {
    Fail("it is compressed with {}, so it cannot be read at random; decompress it", packaging);
  }
  Fail("it is truncated, damaged or not a tar archive ({})", cause != nullptr ? cause : "no cause");
}

}  // namespace

std::vector<TarMember> ListTar(const InputFile& file) {
  const std::unique_ptr<archive, int (*)(archive*)> reader(archive_read_new(), archive_read_free);
  archive* tar = reader.get();
  archive_read_support_format_tar(tar);
  archive_read_set_format_option(tar, "tar", "read_concatenated_archives", "1");
  archive_read_set_format_option(tar, "tar", "mac-ext", nullptr);
  if (archive_read_open_fd(tar, file.fd().get(), 8 * kBlock) != ARCHIVE_OK) {
    FailUnreadable(file, archive_error_string(tar));
  }
  std::vector<TarMember> members;
  std::map<std::string, size_t> places;
  uint64_t end = 0;
  archive_entry* entry = nullptr;
  // libarchive warns about names that are not in the locale's encoding. Only their bytes are needed
  // here.
  for (int status = 0; (status = archive_read_next_header(tar, &entry)) != ARCHIVE_EOF;) {
    const bool read = status == ARCHIVE_OK || status == ARCHIVE_WARN;
    const char* name = read ? archive_entry_pathname(entry) : nullptr;
    if (name == nullptr) FailUnreadable(file, archive_error_string(tar));
    TarMember member{
        name, static_cast<uint64_t>(archive_filter_bytes(tar, 0)),
        static_cast<uint64_t>(archive_entry_size(entry)),
        archive_entry_filetype(entry) == AE_IFREG && archive_entry_sparse_count(entry) == 0};
    CheckGap(end, member.offset);
    if (!member.readable) archive_read_data_skip(tar);
    end = member.readable ? member.offset + (member.bytes + kBlock - 1) / kBlock * kBlock
                          : archive_filter_bytes(tar, 0);
    if (end > file.size()) Fail("it is truncated, within {}", name);
    if (const char* target = archive_entry_hardlink(entry); target && places.contains(target)) {
      member = members[places[target]];
      member.name = name;
    }
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    places[name] = members.size();
    members.push_back(std::move(member));
  }
  if (end + kBlock > file.size())
    Fail("it is truncated, or still being written: it has no end mark");
  CheckGap(end, file.size());
  return members;
}

}  // namespace seedfeed
