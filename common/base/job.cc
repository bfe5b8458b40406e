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
  const auto resolve = [&](std::string* path, const char* needed = nullptr) {
    if (path->empty() && needed != nullptr) Fail("invalid job: {}", needed);
    *path = path->empty() ? base : base / *path;
  };
  if (source.has_image_folder()) {
    resolve(source.mutable_image_folder()->mutable_root(), "image_folder needs a root");
  } else if (source.has_image_list()) {
    proto::ImageList& list = *source.mutable_image_list();
    resolve(list.mutable_csv(), "image_list needs a csv");
    if (list.has_root()) resolve(list.mutable_root());
  } else if (source.has_tar_shards()) {
    resolve(source.mutable_tar_shards()->mutable_root());
  } else if (source.has_tokens()) {
    resolve(source.mutable_tokens()->mutable_root());
  } else if (source.has_arrays()) {
    for (proto::Arrays::Array& array : *source.mutable_arrays()->mutable_fields()) {
      resolve(array.mutable_path(), "each of the arrays needs a path");
    }
  } else if (source.has_mix()) {
    for (proto::Source& part : *source.mutable_mix()->mutable_sources()) ResolvePaths(part, base);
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

void Canonicalize(proto::Op& op) {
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
  } else if (op.has_pad()) {
    ClearIf(*op.mutable_pad()->mutable_fill(), {0});
  } else if (op.has_gaussian_blur()) {
    ShortenSquare(*op.mutable_gaussian_blur()->mutable_kernel_size());
    ClearIf(*op.mutable_gaussian_blur()->mutable_sigma(), {0.1, 2.0});
  } else if (op.has_random_erasing()) {
    ClearIf(*op.mutable_random_erasing()->mutable_scale(), {0.02, 0.33});
    ClearIf(*op.mutable_random_erasing()->mutable_ratio(), {0.3, 3.3});
    ClearIf(*op.mutable_random_erasing()->mutable_value(), {0.0});
  } else if (op.has_random_apply()) {
    std::ranges::for_each(*op.mutable_random_apply()->mutable_transforms(), Canonicalize);
  } else if (op.has_random_choice()) {
    std::ranges::for_each(*op.mutable_random_choice()->mutable_transforms(), Canonicalize);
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

bool UsesExif(const proto::Source& source) {
  return source.image_folder().exif() && source.image_list().exif() && source.tar_shards().exif();
}

std::string TransformFingerprint(const proto::Source& source) {
  Hash hash;
  for (proto::Op op : source.transform()) {
    Canonicalize(op);
    hash.Text(op.SerializeAsString());
  }
  if (!UsesExif(source)) hash.Text("exif=false");
  for (const proto::Source& part : source.mix().sources()) hash.Text(TransformFingerprint(part));
  return hash.hex();
}

}  // namespace seedfeed
