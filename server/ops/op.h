#pragma once

#include <google/protobuf/repeated_field.h>

#include <memory>
#include <span>
#include <vector>

#include "common/stream/random.h"
#include "proto/ops.pb.h"
#include "server/ops/canvas.h"
#include "server/ops/output.h"

namespace seedfeed {

using OpSpecs = google::protobuf::RepeatedPtrField<proto::Op>;

// One operation of a pipeline. An op keeps no state from one sample to the next.
//
// Its constructor takes the op's message from ops.proto, and refuses a bad argument by calling
// Fail (common/base/fail.h). The pipeline adds the op's name to the message.
// SEEDFEED_REGISTER_OP in registry.h makes it known to pipelines.
class Op {
 public:
  virtual ~Op() = default;

  // Called once, when the pipeline is built. `output` describes what the earlier ops produce, and
  // the op updates it if it changes the size or the type. Throws if the op cannot follow those ops.
  virtual void Describe(Output& output) = 0;

  // Called for each sample. `draws` belongs to this op and this sample alone. An op that only
  // changes the output's format does not override this.
  virtual void Apply(Canvas& /*canvas*/, Draws& /*draws*/) const {}
};

// An op together with the purpose that keys its draws (docs/stream.md, "Draws").
struct KeyedOp {
  // `parent` may be any Draws of the sample; only its key is used.
  void Apply(Canvas& canvas, const Draws& parent) const {
    Draws draws = parent.For(purpose);
    op->Apply(canvas, draws);
  }

  std::unique_ptr<Op> op;
  uint64_t purpose;
};
using KeyedOps = std::vector<KeyedOp>;

// Records a box that an op drew, for `seedfeed explain`.
void NoteBox(const Canvas& canvas, const char* name, const Box& box);

// Checks a size that is given as one number or as [height, width].
Size ParseSize(const google::protobuf::RepeatedField<int32_t>& size);
// Returns `p`, or throws if it is not from 0 to 1.
double ParseProbability(double p);

struct Range {
  double Draw(Draws& draws) const { return draws.Uniform(low, high); }

  double low;
  double high;
};
// Reads the list `field` of an op's message, or its default, as [low, high] within `allowed`.
Range ParseRange(const google::protobuf::Message& spec, const char* field, Range allowed);
// Returns `value`, or throws if it is not within `allowed`.
double ParseNumber(double value, const char* name, Range allowed);
// Checks numbers that the caller has already read. `name` is for the error message.
Range ParseRange(std::span<const double> range, const char* name, Range allowed);

// Reads `fill` and `mask_fill` from an op's message, and its `padding_mode` if it has one.
class Fill {
 public:
  Fill() = default;
  explicit Fill(const google::protobuf::Message& spec);

  // Throws if the fill does not suit the images' channels, or the mode does not suit boxes.
  void Check(const Output& output) const;
  const Border& border() const { return border_; }

 private:
  int given_ = 0;
  Border border_;
};

// Returns the numbers below `count` in a random order, in the arena.
std::span<size_t> DrawOrder(size_t count, Draws& draws, Arena& arena);

// Throws if an earlier op is MixUp or CutMix, after which single samples can no longer be changed.
void RequireUnblended(const Output& output);
// Throws as RequireUnblended does, and also if an earlier op has converted the image to floats.
void RequireLevels(const Output& output);
// Throws as RequireLevels does, and also unless the image has one or three channels.
void RequireGreyOrRgb(const Output& output);
// Throws as RequireUnblended does, and also if the samples have no boxes.
void RequireBoxes(const Output& output);

// The base of the ops that may warp an image, and so take an `interpolation` and a `fill`.
class Warping : public Op {
 public:
  template <typename Spec>
  explicit Warping(const Spec& spec)
      : kernel_(Filter::Parse(spec.interpolation(), false).kernel), fill_(spec) {}

  void Describe(Output& output) override {
    RequireGreyOrRgb(output);
    fill_.Check(output);
  }

 protected:
  Filter::Kernel kernel() const { return kernel_; }
  const Border& border() const { return fill_.border(); }

 private:
  Filter::Kernel kernel_;
  Fill fill_;
};

}  // namespace seedfeed
