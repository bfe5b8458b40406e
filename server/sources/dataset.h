#pragma once

#include <memory>
#include <optional>
#include <span>

#include "common/ipc/fields.h"
#include "common/ipc/segment.h"
#include "server/sources/source.h"

namespace seedfeed {

// Describes a native job's data: its source, the subset that the job takes of it, and the fields of
// its batches. It opens no file and holds no decoder, so the coordinator can use it as workers do.
class Dataset {
 public:
  // The fields that MixUp and CutMix blend, as places in fields().
  struct BlendedFields {
    size_t image;
    size_t label;
  };

  // `segments` are the descriptors that came with `open`. Throws if they contradict it, or if the
  // job's transform is invalid.
  Dataset(const proto::Open& open, std::span<const SharedFd> segments);

  const Source& source() const { return *source_; }
  uint64_t size() const { return samples_; }

  // The fields of a delivered batch. They are the source's, unless rows are blended.
  const Fields& fields() const { return fields_; }
  const BatchLayout& layout() const { return layout_; }
  // Unset unless the transform includes MixUp or CutMix.
  const std::optional<BlendedFields>& blended() const { return blended_; }

  // Maps an index of the dataset, through the subset, to an item of the source.
  uint64_t Item(uint64_t index) const;

  // Names a sample for a message, as in "sample 7 (photos/cat/7.jpg)".
  std::string Name(uint64_t index) const;

 private:
  void DescribeBlending();

  uint64_t samples_;
  std::unique_ptr<Source> source_;
  Mapping subset_;
  Fields fields_;
  BatchLayout layout_;
  std::optional<BlendedFields> blended_;
};

}  // namespace seedfeed
