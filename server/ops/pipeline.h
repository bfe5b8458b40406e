#pragma once

#include <string>

#include "server/ops/op.h"

namespace seedfeed {

// A job's ops, checked and ready to run.
class Pipeline {
 public:
  // `first` is the size of the dataset's first image, which settles the output's if no op does.
  // Throws, naming the op, if one has a bad argument or place.
  Pipeline(const OpSpecs& ops, Size first, int channels, uint64_t classes = 0);

  const Output& output() const { return output_; }
  // What Run writes: the output's type, but float32 for floats that are yet to be mixed.
  DType row_dtype() const;
  // Equal for pipelines that mix rows alike; empty if rows are not mixed.
  const std::string& blend_spec() const { return blend_spec_; }

  // Writes one sample to `out`.
  void Run(LazyImage& lazy_image, const Key& key, Arena& arena, Trace& trace, std::byte* out) const;

  // These require output().blended.
  Blend ChooseBlend(const Key& first_row, Trace& trace) const;
  // Writes the image that two of Run's make.
  void BlendRows(const Blend& blend, const std::byte* own, const std::byte* before, Arena& arena,
                 std::byte* out) const;

 private:
  KeyedOps ops_;
  KeyedOp blend_op_{};
  std::string blend_spec_;
  Output output_;
};

}  // namespace seedfeed
