#include "server/ops/pipeline.h"

#include <map>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/ops/erase.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

// Builds a pipeline's ops and gives each its purpose. Ops of one kind are numbered in the order in
// which they are written, so that two flips in one pipeline draw independently.
class OpBuilder {
 public:
  KeyedOp Build(const proto::Op& spec, uint64_t depth = 0) {
    Limits::Get().nesting.Check("the depth of ops within ops", depth);
    const uint64_t purpose = Purpose(spec.kind_case(), occurrences_[spec.kind_case()]++);
    const auto build_nested = [&](const OpSpecs& specs) {
      KeyedOps ops;
      for (const proto::Op& nested : specs) {
        ops.push_back(Within(NameOfKind(nested), [&] { return Build(nested, depth + 1); }));
      }
      return ops;
    };
    return {MakeOp(spec, build_nested), purpose};
  }

 private:
  std::map<uint32_t, uint32_t> occurrences_;
};

// An image that stops the ops as soon as one of them asks for its pixels.
class Probe : public LazyImage {
 public:
  struct Asked : std::exception {
    explicit Asked(const Box& box) : box(box) {}
    Box box;
  };

  explicit Probe(Size size) : size_(size) {}
  Size size() const override { return size_; }
  Image Read(const Box& box) override { throw Asked(box); }

 private:
  Size size_;
};

}  // namespace

Pipeline::Pipeline(const OpSpecs& ops, Size first, int channels, uint64_t classes)
    : output_{.size = first, .channels = channels, .classes = classes} {
  OpBuilder builder;
  int place = 0;
  for (const proto::Op& spec : ops) {
    Within(fmt::format("op {} of the transform ({})", ++place, NameOfKind(spec)), [&] {
      KeyedOp keyed = builder.Build(spec);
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

std::optional<Box> Pipeline::NeededBox(Size size, const Key& key, Arena& arena) const {
  Probe probe(size);
  Trace trace;
  Canvas canvas(probe, arena, trace);
  try {
    for (const KeyedOp& keyed : ops_) keyed.Apply(canvas, Draws(key, 0));
    canvas.Pixels();
  } catch (const Probe::Asked& asked) {
    return asked.box;
  }
  return std::nullopt;
}

Blend Pipeline::ChooseBlend(const Key& first_row, Trace& trace) const {
  Canvas canvas(output_.size, trace);
  blend_op_.Apply(canvas, Draws(first_row, 0));
  return canvas.blend;
}

void Pipeline::BlendRows(const Blend& blend, const std::byte* own, const std::byte* before,
                         Arena& arena, std::byte* out) const {
  const size_t value_bytes = SizeOf(row_dtype());
  const size_t bytes = output_.values() * value_bytes;
  std::byte* blended = row_dtype() == output_.dtype ? out : arena.Make<std::byte>(bytes).data();
  if (blend.box || blend.share == 1) {
    std::memcpy(blended, own, bytes);
    const Box box = blend.box.value_or(Box());
    const int planes = output_.channels_last ? 1 : output_.channels;
    for (int c = 0; c < planes; ++c) {
      for (int y = box.top; y < box.top + box.height; ++y) {
        const size_t at = output_.Place(c, y, box.left) * value_bytes;
        std::memcpy(blended + at, before + at,
                    value_bytes * box.width * (output_.channels / planes));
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
