#include "common/base/json.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "common/base/fail.h"
#include "common/base/text.h"

namespace seedfeed {

void FromJson(std::string_view json, std::string_view what, google::protobuf::Message& message) {
  const std::string text = Within(what, [&] { return DecodeText(json); });
  const auto status = google::protobuf::util::JsonStringToMessage(text, &message);
  if (status.ok()) return;

  // A syntax error comes as three lines: the cause, an excerpt and a caret.
  std::string cause(status.message());
  if (cause.ends_with('^')) cause.erase(cause.rfind('\n'));
  if (const size_t end = cause.find('\n'); end != std::string::npos) {
    // An excerpt may begin within a URL's query or password, where nothing marks it as secret.
    if (text.find_first_of("?@") == text.npos) {
      cause.replace(end, 1, " Near: ");
    } else {
      const size_t at = text.find(cause.substr(end + 1));
      const auto lines = std::ranges::count(std::string_view(text).substr(0, at), '\n');
      cause.replace(end, cause.npos,
                    at == text.npos ? "" : fmt::format(" Near line {}", lines + 1));
    }
  }
  for (char& c : cause) {
    if (static_cast<unsigned char>(c) < ' ') c = ' ';
  }
  Fail("{}: {}", what, cause);
}

std::string ToJson(const google::protobuf::Message& message, bool indented) {
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  options.add_whitespace = indented;
  std::string json;
  const auto status = google::protobuf::util::MessageToJsonString(message, &json, options);
  if (!status.ok()) Fail("cannot write JSON: {}", std::string(status.message()));
  return json;
}

}  // namespace seedfeed
