// Maps each kind of op in ops.proto to the class that implements it. Each op's own file adds its
// entry, so there is no list to keep.
#pragma once

#include <functional>
#include <memory>

#include "server/ops/op.h"

// Registers `Class` for the field `kind` of proto::Op. The class is constructed from that field's
// message, followed by any further arguments given here. If the message has a `transforms` field,
// the ops built from it come second, as KeyedOps.
//
//   SEEDFEED_REGISTER_OP(random_grayscale, RandomGrayscale);
#define SEEDFEED_REGISTER_OP(kind, Class, ...)                                           \
  [[maybe_unused]] const bool registered_##kind =                                        \
      RegisterOp(#kind, [](const proto::Op& spec, const BuildNested& build_nested) {     \
        return ConstructOp<Class>(spec.kind(), build_nested __VA_OPT__(, ) __VA_ARGS__); \
      })

namespace seedfeed {

// Builds the ops that another op holds.
using BuildNested = std::function<KeyedOps(const OpSpecs&)>;

// Builds the op that `spec` names. Throws if no class is registered for it, or an argument is bad.
std::unique_ptr<Op> MakeOp(const proto::Op& spec, const BuildNested& build_nested);

// Returns the op's name in a job file, such as "random_crop".
std::string_view NameOfKind(const proto::Op& spec);

// The rest of this file is for SEEDFEED_REGISTER_OP only.

using OpFactory = std::unique_ptr<Op> (*)(const proto::Op&, const BuildNested&);
bool RegisterOp(const char* kind, OpFactory factory);

template <typename Class, typename Spec, typename... Extra>
std::unique_ptr<Op> ConstructOp(const Spec& spec, const BuildNested& build_nested, Extra... extra) {
  if constexpr (requires { spec.transforms(); }) {
    return std::make_unique<Class>(spec, build_nested(spec.transforms()), extra...);
  } else {
    return std::make_unique<Class>(spec, extra...);
  }
}

}  // namespace seedfeed
