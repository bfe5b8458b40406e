#include "server/ops/pipeline.h"

#include <map>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

std::unique_ptr<Op> MakeAnyOp(const proto::Op& op) {
  switch (op.kind_case()) {
    case proto::Op::kRandomResizedCrop:
      return MakeOp(op.random_resized_crop());
    case proto::Op::kRandomCrop:
      return MakeOp(op.random_crop());
    case proto::Op::kRandomHorizontalFlip:
      return MakeOp(op.random_horizontal_flip());
    case proto::Op::kResize:
      return MakeOp(op.resize());
    case proto::Op::kCenterCrop:
      return MakeOp(op.center_crop());
    case proto::Op::kNormalize:
      return MakeOp(op.normalize());
    case proto::Op::KIND_NOT_SET:
      break;
  }
  Fail("it names no op that this daemon knows");
}

}  // namespace

Pipeline::Pipeline(const google::protobuf::RepeatedPtrField<proto::Op>& ops, Size first,
                   int channels)
    : output_{.size = first, .channels = channels} {
  std::map<uint32_t, uint32_t> occurrences;
  for (const proto::Op& spec : ops) {
    try {
      std::unique_ptr<Op> op = MakeAnyOp(spec);
      op->Describe(output_);
      steps_.push_back({std::move(op), Purpose(spec.kind_case(), occurrences[spec.kind_case()]++)});
    } catch (const Error& error) {
      const auto* field = proto::Op::descriptor()->FindFieldByNumber(spec.kind_case());
      Fail("op {} of the transform ({}): {}", steps_.size() + 1,
           field != nullptr ? field->name() : "empty", error.what());
    }
  }
  CheckSize(output_.size.height, output_.size.width);
}

void Pipeline::Run(Picture& picture, const Key& key, Arena& arena, std::byte* out) const {
  Canvas canvas(picture, arena);
  for (const Step& step : steps_) {
    Draws draws(key, step.purpose);
    step.op->Apply(canvas, draws);
  }
  if (canvas.size() != output_.size) {
    Fail(
        "the image comes out {}x{} but the dataset's first comes out {}x{}, and a batch needs one "
        "size; end the transform with a crop, or a Resize to (height, width)",
        canvas.size().height, canvas.size().width, output_.size.height, output_.size.width);
  }
  WriteOutput(canvas.Pixels(), output_, out);
}

}  // namespace seedfeed
