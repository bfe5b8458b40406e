#include "common/base/job.h"

#include <algorithm>
#include <vector>

#include "common/base/fail.h"
#include "common/base/hash.h"
#include "common/base/json.h"

namespace seedfeed {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

void ResolvePaths(proto::Source& source, const std::filesystem::path& base) {
  if (source.has_image_folder()) {
    proto::ImageFolder& folder = *source.mutable_image_folder();
    if (folder.root().empty()) Fail("invalid job: image_folder needs a root");
    folder.set_root(base / folder.root());
  }
}

void ClearDefaultScalars(Message& message) {
  const auto& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    if (field->is_repeated()) continue;
    bool is_default = false;
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE:
        ClearDefaultScalars(*reflection.MutableMessage(&message, field));
        break;
      case FieldDescriptor::CPPTYPE_BOOL:
        is_default = reflection.GetBool(message, field) == field->default_value_bool();
        break;
      case FieldDescriptor::CPPTYPE_INT32:
        is_default = reflection.GetInt32(message, field) == field->default_value_int32();
        break;
      case FieldDescriptor::CPPTYPE_DOUBLE:
        is_default = reflection.GetDouble(message, field) == field->default_value_double();
        break;
      case FieldDescriptor::CPPTYPE_STRING:
        is_default = reflection.GetString(message, field) == field->default_value_string();
        break;
      default:
        break;
    }
    if (is_default) reflection.ClearField(&message, field);
  }
}

template <typename T>
void ClearIf(google::protobuf::RepeatedField<T>& values, std::initializer_list<T> fallback) {
  if (std::equal(values.begin(), values.end(), fallback.begin(), fallback.end())) values.Clear();
}

void ShortenSquare(google::protobuf::RepeatedField<int32_t>& size) {
  if (size.size() == 2 && size[0] == size[1]) size.RemoveLast();
}

void Respell(proto::Op& op) {
  ClearDefaultScalars(op);
  if (op.has_random_resized_crop()) {
    proto::RandomResizedCrop& crop = *op.mutable_random_resized_crop();
    ShortenSquare(*crop.mutable_size());
    ClearIf(*crop.mutable_scale(), {0.08, 1.0});
    ClearIf(*crop.mutable_ratio(), {3.0 / 4, 4.0 / 3});
  } else if (op.has_random_crop()) {
    ShortenSquare(*op.mutable_random_crop()->mutable_size());
    ClearIf(*op.mutable_random_crop()->mutable_fill(), {0});
  } else if (op.has_center_crop()) {
    ShortenSquare(*op.mutable_center_crop()->mutable_size());
  }
}

}  // namespace

proto::Job ParseJob(std::string_view json, const std::filesystem::path& base) {
  proto::Job job;
  FromJson(json, "invalid job", job);
  CheckJob(job);
  if (job.has_source()) ResolvePaths(*job.mutable_source(), base);
  return job;
}

void CheckJob(const proto::Job& job) {
  if (job.batch_size() == 0 || job.batch_size() > kMaxBatchSize) {
    Fail("batch_size must be from 1 to {}, not {}", kMaxBatchSize, job.batch_size());
  }
  if (job.rank() >= job.world_size()) {
    Fail("rank must be less than world_size, but they are {} and {}", job.rank(), job.world_size());
  }
  if (job.on_error() != "raise" && job.on_error() != "replace") {
    Fail("on_error must be 'raise' or 'replace', not '{}'", job.on_error());
  }
  if (!(job.timeout() >= 0 && job.timeout() <= 1e9)) {
    Fail("timeout must be from 0 to 1e9 seconds, not {}", job.timeout());
  }
  if (job.has_prefetch() && (job.prefetch() == 0 || job.prefetch() > kMaxPrefetch)) {
    Fail("prefetch must be from 1 to {} batches, not {}", kMaxPrefetch, job.prefetch());
  }
}

std::string TransformFingerprint(const proto::Source& source) {
  Hash hash;
  for (proto::Op op : source.transform()) {
    Respell(op);
    hash.Text(op.SerializeAsString());
  }
  if (source.has_image_folder() && !source.image_folder().exif()) hash.Text("exif=false");
  return hash.hex();
}

}  // namespace seedfeed
