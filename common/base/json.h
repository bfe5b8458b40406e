#pragma once

#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace seedfeed {

// Parses `json` into `message`. An unknown field is an error. An error's message is one line that
// starts with `what`.
void FromJson(std::string_view json, std::string_view what, google::protobuf::Message& message);

std::string ToJson(const google::protobuf::Message& message, bool indented = false);

}  // namespace seedfeed
