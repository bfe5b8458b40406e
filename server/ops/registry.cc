#include "server/ops/registry.h"

#include <map>
#include <string_view>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// Ops register during static initialisation, so the map is made at its first use.
std::map<std::string_view, OpFactory>& OpFactories() {
  static std::map<std::string_view, OpFactory> factories;
  return factories;
}

}  // namespace

bool RegisterOp(const char* kind, OpFactory factory) {
  return OpFactories().emplace(kind, factory).second;
}

std::unique_ptr<Op> MakeOp(const proto::Op& spec, const BuildNested& build_nested) {
  const auto found = OpFactories().find(NameOfKind(spec));
  if (found == OpFactories().end()) Fail("it names no op that this daemon knows");
  return found->second(spec, build_nested);
}

std::string_view NameOfKind(const proto::Op& spec) {
  const auto* field = proto::Op::descriptor()->FindFieldByNumber(spec.kind_case());
  return field != nullptr ? std::string_view(field->name()) : "empty";
}

}  // namespace seedfeed
