#pragma once

#include <google/protobuf/repeated_field.h>

#include <string>
#include <string_view>
#include <vector>

namespace seedfeed {

// "a{1,2}" and "a{08..10}", as a shell expands them, though not one within another.
// Throws past `most` results.
std::vector<std::string> ExpandBraces(std::string_view pattern, size_t most);

// The files that the patterns name, pattern by pattern, with each glob's sorted by their bytes.
// A file's own name is taken as it is. Throws if any names nothing.
std::vector<std::string> FindFiles(const google::protobuf::RepeatedPtrField<std::string>& patterns,
                                   const std::string& root);

// After its last slash: what stays of a path when a dataset is moved.
std::string_view FileName(std::string_view path);

}  // namespace seedfeed
