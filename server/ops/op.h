#pragma once

#include <google/protobuf/repeated_field.h>

#include <memory>

#include "common/stream/random.h"
#include "proto/ops.pb.h"
#include "server/ops/canvas.h"
#include "server/ops/output.h"

namespace seedfeed {

// One step of a pipeline. It remembers nothing from one sample to the next.
class Op {
 public:
  virtual ~Op() = default;

  // Turns what would be delivered without this op into what is delivered with it.
  // Throws if the op cannot stand at this place.
  virtual void Describe(Output& output) const = 0;

  virtual void Apply(Canvas& canvas, Draws& draws) const = 0;
};

// Each throws on a bad argument.
std::unique_ptr<Op> MakeOp(const proto::RandomResizedCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomFlip& spec);
std::unique_ptr<Op> MakeOp(const proto::Resize& spec);
std::unique_ptr<Op> MakeOp(const proto::CenterCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::Normalize& spec);

// For the ops' arguments.
Size ParseSize(const google::protobuf::RepeatedField<int32_t>& size);
double ParseProbability(double p);

struct Range {
  double low;
  double high;
};
Range ParseRange(const char* name, const google::protobuf::RepeatedField<double>& range,
                 Range fallback, Range allowed);

// For an op that computes with 8-bit levels.
void RequireLevels(const Output& output);

}  // namespace seedfeed
