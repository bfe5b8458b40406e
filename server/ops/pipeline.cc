#include "server/ops/pipeline.h"

#include <map>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/ops/erase.h"

namespace seedfeed {
namespace {

std::string_view NameOfKind(const proto::Op& op) {
  const auto* field = proto::Op::descriptor()->FindFieldByNumber(op.kind_case());
  return field != nullptr ? std::string_view(field->name()) : "empty";
}

// Numbers the occurrences of each kind in the order in which the ops are written.
class OpBuilder {
 public:
  KeyedOp Make(const proto::Op& op, uint64_t depth = 0) {
    Limits::Get().nesting.Check("the depth of ops within ops", depth);
    const uint64_t purpose = Purpose(op.kind_case(), occurrences_[op.kind_case()]++);
    return {MakeAny(op, depth), purpose};
  }

 private:
  KeyedOps MakeAll(const OpSpecs& specs, uint64_t depth) {
    KeyedOps ops;
    for (const proto::Op& op : specs) {
      ops.push_back(Within(NameOfKind(op), [&] { return Make(op, depth + 1); }));
    }
    return ops;
  }

  std::unique_ptr<Op> MakeAny(const proto::Op& op, uint64_t depth) {
    // clang-format off
    switch (op.kind_case()) {
      case proto::Op::kRandomResizedCrop: return MakeOp(op.random_resized_crop());
      case proto::Op::kRandomCrop: return MakeOp(op.random_crop());
      case proto::Op::kRandomHorizontalFlip: return MakeOp(op.random_horizontal_flip(), false);
      case proto::Op::kRandomVerticalFlip: return MakeOp(op.random_vertical_flip(), true);
      case proto::Op::kResize: return MakeOp(op.resize());
      case proto::Op::kCenterCrop: return MakeOp(op.center_crop());
      case proto::Op::kPad: return MakeOp(op.pad());
      case proto::Op::kColorJitter: return MakeOp(op.color_jitter());
      case proto::Op::kRandomGrayscale: return MakeOp(op.random_grayscale());
      case proto::Op::kGaussianBlur: return MakeOp(op.gaussian_blur());
      case proto::Op::kRandAugment: return MakeOp(op.rand_augment());
      case proto::Op::kTrivialAugmentWide: return MakeOp(op.trivial_augment_wide());
      case proto::Op::kRandomErasing: return MakeOp(op.random_erasing());
      case proto::Op::kMixUp: return MakeOp(op.mix_up(), false);
      case proto::Op::kCutMix: return MakeOp(op.cut_mix(), true);
      case proto::Op::kNormalize: return MakeOp(op.normalize());
      case proto::Op::kToDtype: return MakeOp(op.to_dtype());
      case proto::Op::kChannelsLast: return MakeOp(op.channels_last());
      case proto::Op::kRandomApply:
        return MakeOp(op.random_apply(), MakeAll(op.random_apply().transforms(), depth));
      case proto::Op::kRandomChoice:
        return MakeOp(op.random_choice(), MakeAll(op.random_choice().transforms(), depth));
      case proto::Op::KIND_NOT_SET: break;
    }
    // clang-format on
    Fail("it names no op that this daemon knows");
  }

  std::map<uint32_t, uint32_t> occurrences_;
};

}  // namespace

Pipeline::Pipeline(const OpSpecs& ops, Size first, int channels, uint64_t classes)
    : output_{.size = first, .channels = channels, .classes = classes} {
  OpBuilder maker;
  int place = 0;
  for (const proto::Op& spec : ops) {
    Within(fmt::format("op {} of the transform ({})", ++place, NameOfKind(spec)), [&] {
      KeyedOp keyed = maker.Make(spec);
      keyed.op->Describe(output_);
      if (!output_.blended || blend_op_.op) return ops_.push_back(std::move(keyed));
      blend_op_ = std::move(keyed);
      blend_spec_ = spec.SerializeAsString();
    });
  }
  CheckSize(output_.size.height, output_.size.width);
}

DType Pipeline::row_dtype() const {
  return output_.blended && output_.floating() ? DType::kFloat32 : output_.dtype;
}

void Pipeline::Run(LazyImage& lazy_image, const Key& key, Arena& arena, Trace& trace,
                   std::byte* out) const {
  Canvas canvas(lazy_image, arena, trace);
  const Draws draws(key, 0);
  for (const KeyedOp& keyed : ops_) keyed.Apply(canvas, draws);
  if (canvas.size() != output_.size) {
    Fail(
        "the image comes out {}x{} but the dataset's first comes out {}x{}, and a batch needs one "
        "size; end the transform with a crop, or a Resize to (height, width)",
        canvas.size().height, canvas.size().width, output_.size.height, output_.size.width);
  }
  const Image& image = canvas.Pixels();
  trace.Lap(kOpsStage);
  const bool halves = SizeOf(row_dtype()) == 2;
  void* written = halves ? arena.Allocate(output_.values() * sizeof(float)) : out;
  WriteOutput(image, output_, static_cast<std::byte*>(written));
  EraseFloats(canvas, output_, static_cast<float*>(written));
  if (halves) ConvertFloats(static_cast<float*>(written), output_.values(), output_.dtype, out);
  trace.Lap(kHandOverStage);
}

Blend Pipeline::ChooseBlend(const Key& first_row, Trace& trace) const {
  Canvas canvas(output_.size, trace);
  blend_op_.Apply(canvas, Draws(first_row, 0));
  return canvas.blend;
}

void Pipeline::BlendRows(const Blend& blend, const std::byte* own, const std::byte* before,
                         Arena& arena, std::byte* out) const {
  const size_t item = SizeOf(row_dtype());
  const size_t bytes = output_.values() * item;
  std::byte* blended = row_dtype() == output_.dtype ? out : arena.Make<std::byte>(bytes).data();
  if (blend.box || blend.share == 1) {
    std::memcpy(blended, own, bytes);
    const Box box = blend.box.value_or(Box());
    const int planes = output_.channels_last ? 1 : output_.channels;
    for (int c = 0; c < planes; ++c) {
      for (int y = box.top; y < box.top + box.height; ++y) {
        const size_t at = output_.Place(c, y, box.left) * item;
        std::memcpy(blended + at, before + at, item * box.width * (output_.channels / planes));
      }
    }
  } else {
    BlendFloats(reinterpret_cast<const float*>(own), reinterpret_cast<const float*>(before),
                blend.share, output_.values(), reinterpret_cast<float*>(blended));
  }
  if (blended == out) return;
  ConvertFloats(reinterpret_cast<const float*>(blended), output_.values(), output_.dtype, out);
}

}  // namespace seedfeed
