#include "common/base/text.h"

#include <iconv.h>

#include <algorithm>
#include <memory>

#include "common/base/fail.h"

namespace seedfeed {

std::string DecodeText(std::string_view bytes) {
  const bool wide = bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  auto* opened = iconv_open("UTF-8", wide ? "UTF-16" : "UTF-8");
  if (reinterpret_cast<intptr_t>(opened) == -1) FailErrno("cannot decode text");
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);

  std::string text(bytes.size() + (wide ? bytes.size() / 2 : 0), '\0');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  iconv(converter.get(), &in, &unread, &out, &room);
  text.resize(std::min(text.size() - room, text.find('\0')));
  if (unread != 0 || text.data() + text.size() != out) {
    Fail("line {} is not {} text; save the file as UTF-8", std::ranges::count(text, '\n') + 1,
         wide ? "UTF-16" : "UTF-8");
  }
  return text;
}

}  // namespace seedfeed
