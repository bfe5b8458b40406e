#pragma once

#include <string>

#include "server/ops/op.h"

namespace seedfeed {

// A job's ops, checked and ready to run.
class Pipeline {
 public:
  // `first` is the size of the dataset's first image. The output has that size unless an op changes
  // it. Throws, naming the op, if one has a bad argument or cannot follow the ops before it.
  Pipeline(const OpSpecs& ops, Size first, int channels, uint64_t classes = 0);

  const Output& output() const { return output_; }
  // Returns the type that Run writes. It is the output's type, except that floats stay float32
  // until they have been blended.
  DType row_dtype() const;
  // Identifies how rows are blended, so that a Mix can compare its sources. It is empty if they are
  // not.
  const std::string& blend_spec() const { return blend_spec_; }

  // Runs the ops on one sample and writes the result to `out`.
  void Run(LazyImage& lazy_image, const Key& key, Arena& arena, Trace& trace, std::byte* out) const;
  // Returns the part of an image of this size that Run would read, if any. It touches no pixels.
  std::optional<Box> NeededBox(Size size, const Key& key, Arena& arena) const;

  // ChooseBlend and BlendRows require output().blended.
  Blend ChooseBlend(const Key& first_row, Trace& trace) const;
  // Combines two images that Run wrote, a row's own and the one before it, into `out`.
  void BlendRows(const Blend& blend, const std::byte* own, const std::byte* before, Arena& arena,
                 std::byte* out) const;

 private:
  KeyedOps ops_;
  KeyedOp blend_op_{};
  std::string blend_spec_;
  Output output_;
};

}  // namespace seedfeed
