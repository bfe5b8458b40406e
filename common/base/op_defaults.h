// Reads the ops' defaults, which proto/ops.proto declares.
#pragma once

#include <string>
#include <vector>

#include "proto/ops.pb.h"

namespace seedfeed {

// Returns the `list_default` option of a repeated field. The result is empty if it has none.
std::vector<double> ListDefault(const google::protobuf::FieldDescriptor& field);

// Returns the numbers in the repeated field `name` of an op's message, or the field's default if
// none were given.
std::vector<double> ListOrDefault(const google::protobuf::Message& spec, const std::string& name);

// Rewrites an op so that two ways of writing it become equal: it removes every argument that has
// its default value, and shortens [n, n] to [n] where those mean the same. Stored states hold a
// hash of the result, so the result must never change for an existing op.
void Canonicalize(google::protobuf::Message& spec);

}  // namespace seedfeed
