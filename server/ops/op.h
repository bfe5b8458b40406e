#pragma once

#include <google/protobuf/repeated_field.h>

#include <memory>
#include <vector>

#include "common/stream/random.h"
#include "proto/ops.pb.h"
#include "server/ops/canvas.h"
#include "server/ops/output.h"

namespace seedfeed {

// One step of a pipeline. It remembers nothing from one sample to the next.
class Op {
 public:
  virtual ~Op() = default;

  // Turns what would be delivered without this op into what is delivered with it. Called once.
  // Throws if the op cannot stand at this place.
  virtual void Describe(Output& output) = 0;

  // An op that only describes the output leaves this as it is.
  virtual void Apply(Canvas& /*canvas*/, Draws& /*draws*/) const {}
};

// An op in its place in a pipeline.
struct KeyedOp {
  // `parent` is any draws of the sample's key.
  void Apply(Canvas& canvas, const Draws& parent) const {
    Draws draws = parent.For(purpose);
    op->Apply(canvas, draws);
  }

  std::unique_ptr<Op> op;
  uint64_t purpose;
};
using KeyedOps = std::vector<KeyedOp>;

// Each throws on a bad argument.
std::unique_ptr<Op> MakeOp(const proto::RandomResizedCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomFlip& spec, bool vertical);
std::unique_ptr<Op> MakeOp(const proto::Resize& spec);
std::unique_ptr<Op> MakeOp(const proto::CenterCrop& spec);
std::unique_ptr<Op> MakeOp(const proto::Pad& spec);
std::unique_ptr<Op> MakeOp(const proto::ColorJitter& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomGrayscale& spec);
std::unique_ptr<Op> MakeOp(const proto::GaussianBlur& spec);
std::unique_ptr<Op> MakeOp(const proto::RandAugment& spec);
std::unique_ptr<Op> MakeOp(const proto::TrivialAugmentWide& spec);
std::unique_ptr<Op> MakeOp(const proto::RandomErasing& spec);
std::unique_ptr<Op> MakeOp(const proto::RowBlend& spec, bool cut);
std::unique_ptr<Op> MakeOp(const proto::RandomApply& spec, KeyedOps ops);
std::unique_ptr<Op> MakeOp(const proto::RandomChoice& spec, KeyedOps ops);
std::unique_ptr<Op> MakeOp(const proto::Normalize& spec);
std::unique_ptr<Op> MakeOp(const proto::ToDtype& spec);
std::unique_ptr<Op> MakeOp(const proto::ChannelsLast& spec);

// For `seedfeed explain`.
void NoteBox(const Canvas& canvas, const char* name, const Box& box);

// For the ops' arguments.
Size ParseSize(const google::protobuf::RepeatedField<int32_t>& size);
double ParseProbability(double p);

struct Range {
  double low;
  double high;
};
Range ParseRange(const char* name, const google::protobuf::RepeatedField<double>& range,
                 Range fallback, Range allowed);

// The colour of what lies outside an image.
class Fill {
 public:
  Fill() = default;
  explicit Fill(const google::protobuf::RepeatedField<int32_t>& levels);

  void Check(const Output& output) const;
  const uint8_t* data() const { return levels_.data(); }

 private:
  int given_ = 0;
  std::array<uint8_t, kMaxChannels> levels_{};
};

// Each throws unless the op stands where its name says, and where those above it say.
void RequireUnblended(const Output& output);
void RequireLevels(const Output& output);
void RequireGreyOrRgb(const Output& output);

}  // namespace seedfeed
