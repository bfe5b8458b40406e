#pragma once

#include <memory>
#include <vector>

#include "server/ops/op.h"

namespace seedfeed {

// A job's ops, checked and ready to run.
class Pipeline {
 public:
  // `first` is the size of the dataset's first image, which settles the output's if no op does.
  // Throws, naming the op, if one has a bad argument or place.
  Pipeline(const google::protobuf::RepeatedPtrField<proto::Op>& ops, Size first, int channels);

  const Output& output() const { return output_; }

  // Writes one sample to `out`.
  void Run(Picture& picture, const Key& key, Arena& arena, std::byte* out) const;

 private:
  struct Step {
    std::unique_ptr<Op> op;
    uint64_t purpose;
  };

  std::vector<Step> steps_;
  Output output_;
};

}  // namespace seedfeed
