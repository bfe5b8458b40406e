#pragma once

#include <string>

#include "server/ops/op.h"

namespace seedfeed {

// A job's ops, checked and ready to run. A pipeline gives one view of each sample, unless one of
// its ops is Views.
class Pipeline {
 public:
  // Takes a sample's views as they are finished.
  class Sink {
   public:
    virtual ~Sink() = default;
    virtual void Take(size_t view, Canvas& canvas) = 0;
  };

  // `stored` describes the samples before any op, with the size of the dataset's first image.
  // Throws, naming the op, if one has a bad argument or cannot follow the ops before it.
  Pipeline(const OpSpecs& ops, const Output& stored);

  // Returns whether the ops include Views, even with only one view.
  bool branches() const { return branches_; }
  size_t views() const { return views_.size(); }
  const Output& output(size_t view = 0) const { return views_[view].output; }
  // Returns the type that WriteImage writes. It is the output's type, except that floats stay
  // float32 until they have been blended.
  DType row_dtype(size_t view = 0) const;
  // Identifies how rows are blended, so that a Mix can compare its sources. It is empty if they are
  // not.
  const std::string& blend_spec() const { return blend_spec_; }

  // Runs the ops on one sample. However many views there are, the image is read once.
  void Run(Canvas canvas, const Key& key, Sink& sink) const;
  // Writes the image of a finished view, at the size that its canvas has.
  void WriteImage(size_t view, Canvas& canvas, std::byte* out) const;
  // Returns the part of an image of this size that Run would read. It touches no pixels.
  Box NeededBox(Size size, std::span<const Object> objects, const Key& key, Arena& arena) const;

  // ChooseBlend and BlendRows require output().blended.
  Blend ChooseBlend(const Key& first_row, Trace& trace) const;
  // Combines two images that WriteImage wrote, a row's own and the one before it, into `out`.
  void BlendRows(const Blend& blend, const std::byte* own, const std::byte* before, Arena& arena,
                 std::byte* out) const;

 private:
  class OpBuilder;
  struct View {
    KeyedOps ops;  // These follow the pipeline's shared ops.
    Output output;
  };

  void Append(std::span<const proto::Op* const> specs, int first_place, OpBuilder& builder,
              View& view);
  void AddViews(const proto::Views& spec, const OpSpecs& all, int place, OpBuilder& builder);
  // Returns the part of the stored image that the views read between them.
  Box BoxOfViews(const Canvas& trunk, Size stored, const Key& key) const;

  KeyedOps shared_ops_;
  std::vector<View> views_;
  bool branches_ = false;
  KeyedOp blend_op_{};
  std::string blend_spec_;
};

}  // namespace seedfeed
