#include "server/ops/pipeline.h"

#include <algorithm>
#include <map>

#include "common/base/fail.h"
#include "common/base/limits.h"
#include "server/ops/erase.h"
#include "server/ops/registry.h"

namespace seedfeed {
namespace {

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

// The pipeline itself handles a Views that stands among its ops, so this one is within another op.
class MisplacedViews : public Op {
 public:
  explicit MisplacedViews(const proto::Views& /*spec*/) {}
  void Describe(Output& /*output*/) override {
    Fail("a transform can have only one Views, and no other op can hold it");
  }
};
SEEDFEED_REGISTER_OP(views, MisplacedViews);

void ApplyAll(const KeyedOps& ops, Canvas& canvas, const Key& key) {
  const Draws draws(key, 0);
  for (const KeyedOp& keyed : ops) keyed.Apply(canvas, draws);
}

std::span<const proto::Op* const> AllOf(const OpSpecs& specs) {
  return {specs.data(), static_cast<size_t>(specs.size())};
}

}  // namespace

// Builds a pipeline's ops and gives each its purpose. Ops of one kind are numbered in the order in
// which they are built, so that two flips in one pipeline draw independently.
class Pipeline::OpBuilder {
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

Pipeline::Pipeline(const OpSpecs& ops, const Output& stored) {
  OpBuilder builder;
  const auto place =
      static_cast<int>(std::ranges::find_if(ops, &proto::Op::has_views) - ops.begin());
  Append(AllOf(ops).first(place), 0, builder, views_.emplace_back(View{{}, stored}));
  if (place < ops.size()) {
    Within(fmt::format("op {} of the transform (views)", place + 1),
           [&] { AddViews(ops[place].views(), ops, place, builder); });
  }
  for (const View& view : views_) CheckSize(view.output.size.height, view.output.size.width);
}

void Pipeline::Append(std::span<const proto::Op* const> specs, int first_place, OpBuilder& builder,
                      View& view) {
  for (const proto::Op* spec : specs) {
    Within(fmt::format("op {} of the transform ({})", ++first_place, NameOfKind(*spec)), [&] {
      KeyedOp keyed = builder.Build(*spec);
      keyed.op->Describe(view.output);
      if (!view.output.blended || blend_op_.op) return view.ops.push_back(std::move(keyed));
      if (branches_) Fail("MixUp and CutMix cannot blend Views");
      blend_op_ = std::move(keyed);
      blend_spec_ = spec->SerializeAsString();
    });
  }
}

void Pipeline::AddViews(const proto::Views& spec, const OpSpecs& all, int place,
                        OpBuilder& builder) {
  constexpr int kMostViews = 1024;
  ParseNumber(spec.views_size(), "the number of views", {1, kMostViews});
  const Output trunk = output();
  RequireLevels(trunk);
  shared_ops_ = std::move(views_[0].ops);
  views_.clear();
  branches_ = true;
  for (const proto::Views::View& own : spec.views()) {
    View& view = views_.emplace_back(View{{}, trunk});
    Within(fmt::format("view {}", views_.size() - 1), [&] {
      Append(AllOf(own.transforms()), 0, builder, view);
      Append(AllOf(all).subspan(place + 1), own.transforms_size(), builder, view);
    });
  }
}

DType Pipeline::row_dtype(size_t view) const {
  const Output& it = output(view);
  return it.blended && it.floating() ? DType::kFloat32 : it.dtype;
}

Box Pipeline::BoxOfViews(const Canvas& trunk, Size stored, const Key& key) const {
  Probe probe(stored);
  Trace unseen;
  std::optional<Box> all;
  for (const View& view : views_) {
    try {
      Canvas canvas = trunk.Branch(probe, unseen);
      ApplyAll(view.ops, canvas, key);
      canvas.Pixels();
    } catch (const Probe::Asked& asked) {
      all = Enclosing(all.value_or(asked.box), asked.box);
    }
    if (all == Box::Whole(stored)) break;
  }
  return all.value();
}

void Pipeline::Run(Canvas canvas, const Key& key, Sink& sink) const {
  if (!branches_) {
    ApplyAll(views_[0].ops, canvas, key);
    return sink.Take(0, canvas);
  }
  ApplyAll(shared_ops_, canvas, key);
  Trace& trace = canvas.trace();
  SharedImage shared = [&] {
    LazyImage* stored = canvas.PrepareToBranch();
    if (stored == nullptr) return SharedImage(canvas.Pixels(), canvas.arena());
    const Box box = BoxOfViews(canvas, stored->size(), key);
    trace.Lap(kOpsStage);
    const Image pixels = stored->Peek(box);
    trace.Lap(kDecodeStage);
    return SharedImage(stored->size(), box, pixels, canvas.arena());
  }();
  for (size_t view = 0; view < views_.size(); ++view) {
    trace.Note("view {}:", view);
    // A view's scratch memory serves the next one too, while it is still in the CPU's cache.
    const Arena::Scope scope(canvas.arena());
    Canvas branch = canvas.Branch(shared, trace);
    ApplyAll(views_[view].ops, branch, key);
    sink.Take(view, branch);
  }
}

void Pipeline::WriteImage(size_t view, Canvas& canvas, std::byte* out) const {
  Output output = views_[view].output;
  output.size = canvas.size();
  const Image& image = canvas.Pixels();
  if (image.channels != output.channels) {
    Fail("the image has {} channels, where {} were expected", image.channels, output.channels);
  }
  canvas.trace().Lap(kOpsStage);
  const bool halves = SizeOf(row_dtype(view)) == 2;
  void* written = halves ? canvas.arena().Allocate(output.values() * sizeof(float)) : out;
  WriteOutput(image, output, static_cast<std::byte*>(written));
  EraseFloats(canvas, output, static_cast<float*>(written));
  if (halves) ConvertFloats(static_cast<float*>(written), output.values(), output.dtype, out);
  canvas.trace().Lap(kHandOverStage);
}

Box Pipeline::NeededBox(Size size, std::span<const Object> objects, const Key& key,
                        Arena& arena) const {
  Probe probe(size);
  Trace unseen;
  Canvas canvas(probe, arena, unseen, objects);
  try {
    ApplyAll(shared_ops_, canvas, key);
    canvas.PrepareToBranch();
  } catch (const Probe::Asked& asked) {
    return asked.box;
  }
  return BoxOfViews(canvas, size, key);
}

Blend Pipeline::ChooseBlend(const Key& first_row, Trace& trace) const {
  Canvas canvas(output().size, trace);
  blend_op_.Apply(canvas, Draws(first_row, 0));
  return canvas.blend;
}

void Pipeline::BlendRows(const Blend& blend, const std::byte* own, const std::byte* before,
                         Arena& arena, std::byte* out) const {
  const Output& output = views_[0].output;
  const size_t value_bytes = SizeOf(row_dtype());
  const size_t bytes = output.values() * value_bytes;
  std::byte* blended = row_dtype() == output.dtype ? out : arena.Make<std::byte>(bytes).data();
  if (blend.box || blend.share == 1) {
    std::memcpy(blended, own, bytes);
    const Box box = blend.box.value_or(Box());
    const int planes = output.channels_last ? 1 : output.channels;
    for (int c = 0; c < planes; ++c) {
      for (int y = box.top; y < box.top + box.height; ++y) {
        const size_t at = output.Place(c, y, box.left) * value_bytes;
        std::memcpy(blended + at, before + at,
                    value_bytes * box.width * (output.channels / planes));
      }
    }
  } else {
    BlendFloats(reinterpret_cast<const float*>(own), reinterpret_cast<const float*>(before),
                blend.share, output.values(), reinterpret_cast<float*>(blended));
  }
  if (blended == out) return;
  ConvertFloats(reinterpret_cast<const float*>(blended), output.values(), output.dtype, out);
}

}  // namespace seedfeed
