#include "common/base/op_defaults.h"

#include "common/base/fail.h"

namespace seedfeed {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// Returns the values of a repeated int32 or double field, or nothing for any other type.
std::vector<double> GivenNumbers(const Message& spec, const FieldDescriptor* field) {
  const auto& reflection = *spec.GetReflection();
  std::vector<double> numbers;
  for (int i = 0; i < reflection.FieldSize(spec, field); ++i) {
    if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT32) {
      numbers.push_back(reflection.GetRepeatedInt32(spec, field, i));
    } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_DOUBLE) {
      numbers.push_back(reflection.GetRepeatedDouble(spec, field, i));
    }
  }
  return numbers;
}

bool HasDefaultValue(const Message& spec, const FieldDescriptor* field) {
  const auto& reflection = *spec.GetReflection();
  if (field->is_repeated()) {
    const std::vector<double> fallback = ListDefault(*field);
    return !fallback.empty() && GivenNumbers(spec, field) == fallback;
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL:
      return reflection.GetBool(spec, field) == field->default_value_bool();
    case FieldDescriptor::CPPTYPE_INT32:
      return reflection.GetInt32(spec, field) == field->default_value_int32();
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return reflection.GetDouble(spec, field) == field->default_value_double();
    case FieldDescriptor::CPPTYPE_STRING:
      return reflection.GetString(spec, field) == field->default_value_string();
    default:
      return false;
  }
}

}  // namespace

std::vector<double> ListDefault(const FieldDescriptor& field) {
  const auto& numbers = field.options().GetRepeatedExtension(proto::list_default);
  return {numbers.begin(), numbers.end()};
}

std::vector<double> ListOrDefault(const Message& spec, const std::string& name) {
  const FieldDescriptor* field = spec.GetDescriptor()->FindFieldByName(name);
  if (field == nullptr || !field->is_repeated()) {
    Fail("{} has no repeated field '{}'", spec.GetTypeName(), name);
  }
  const std::vector<double> given = GivenNumbers(spec, field);
  return given.empty() ? ListDefault(*field) : given;
}

void Canonicalize(Message& spec) {
  const auto& reflection = *spec.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(spec, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->message_type() != nullptr && field->is_repeated()) {
      for (int i = 0; i < reflection.FieldSize(spec, field); ++i) {
        Canonicalize(*reflection.MutableRepeatedMessage(&spec, field, i));
      }
    } else if (field->message_type() != nullptr) {
      Canonicalize(*reflection.MutableMessage(&spec, field));
    } else if (HasDefaultValue(spec, field)) {
      reflection.ClearField(&spec, field);
    } else if (field->options().GetExtension(proto::one_means_both)) {
      const std::vector<double> sides = GivenNumbers(spec, field);
      if (sides.size() == 2 && sides[0] == sides[1]) reflection.RemoveLast(&spec, field);
    }
  }
}

}  // namespace seedfeed
