// Tells the Python op classes what proto/ops.proto declares.
#include <nanobind/stl/string.h>

#include "client/python/binding/binding.h"
#include "common/base/fail.h"
#include "common/base/op_defaults.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;
using google::protobuf::FieldDescriptor;

// A list's default is None if it has none, a number if it has one, and otherwise a tuple.
nb::object DefaultOfList(const FieldDescriptor& field) {
  const bool integers = field.cpp_type() == FieldDescriptor::CPPTYPE_INT32;
  nb::list numbers;
  for (const double number : ListDefault(field)) {
    numbers.append(integers ? nb::cast(static_cast<int32_t>(number)) : nb::cast(number));
  }
  if (numbers.size() > 1) return nb::tuple(numbers);
  return numbers.size() == 1 ? nb::object(numbers[0]) : nb::none();
}

nb::object DefaultOf(const FieldDescriptor& field) {
  if (field.is_repeated()) return DefaultOfList(field);
  switch (field.cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return nb::cast(field.default_value_bool());
    case FieldDescriptor::CPPTYPE_INT32:
      return nb::cast(field.default_value_int32());
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return nb::cast(field.default_value_double());
    case FieldDescriptor::CPPTYPE_STRING:
      return nb::cast(std::string(field.default_value_string()));
    default:
      Fail("{} must be a bool, an int32, a double or a string", field.full_name());
  }
}

nb::dict OpMessages() {
  nb::dict ops;
  const auto& kinds = *proto::Op::descriptor();
  for (int kind = 0; kind < kinds.field_count(); ++kind) {
    const auto& message = *kinds.field(kind)->message_type();
    nb::dict fields;
    for (int i = 0; i < message.field_count(); ++i) {
      const FieldDescriptor& field = *message.field(i);
      fields[nb::cast(std::string(field.name()))] =
          nb::make_tuple(std::string(field.cpp_type_name()), field.is_repeated(), DefaultOf(field));
    }
    ops[nb::cast(std::string(kinds.field(kind)->name()))] = fields;
  }
  return ops;
}

}  // namespace

void BindOps(nb::module_& module) { module.def("op_messages", OpMessages); }

}  // namespace seedfeed
