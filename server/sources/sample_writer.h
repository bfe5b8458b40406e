#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "server/ops/masks.h"
#include "server/ops/pipeline.h"
#include "server/sources/source.h"

namespace seedfeed {

// How far, in pixels, a stored box may reach outside its image. Tools that count from 1, or that
// round outwards, go this far. Such a box is cut to the image.
inline constexpr float kBoxTolerance = 2;

// Throws BadSample if a box (x1, y1, x2, y2) is inside out or, unless `clip` is set, if it reaches
// too far outside an image of this size.
void CheckBox(const std::array<float, 4>& box, Size size, bool clip);

// Turns a source's stored fields into the fields of its batches, and writes them for one sample. It
// runs the pipeline on the image, and takes the masks and the boxes along.
class SampleWriter {
 public:
  // A sample as it is stored.
  struct Scene {
    LazyImage& image;
    std::optional<Mask> mask = {};
    // Each stored field's bytes. Only those of the boxes and of what belongs to them are read.
    std::span<const std::string_view> values = {};
  };

  // A stored field of the kind IMAGE has the shape C×H×W of the first image, and `sizing` says
  // whether all have it. Without such a field there is no pipeline. Throws if the transform is
  // invalid.
  SampleWriter(const proto::Source& spec, const Fields& stored, uint64_t classes, Sizing sizing,
               Stacking stacking);

  const Fields& fields() const { return fields_; }
  const Pipeline* pipeline() const { return pipeline_ ? &*pipeline_ : nullptr; }
  // Returns whether WriteScene writes a stored field. WriteValue writes any other.
  bool InScene(size_t stored) const { return entries_[stored].in_scene; }
  // Returns the place in fields() of a stored field, or of its first view.
  size_t PlaceOf(size_t stored) const { return entries_[stored].place; }

  // In these two, `out` has a destination for each of fields(). Throws BadSample for an empty text.
  void WriteValue(size_t stored, std::string_view value, std::span<std::byte* const> out,
                  Workspace& workspace) const;
  void WriteScene(const Scene& scene, const Key& key, std::span<std::byte* const> out,
                  Workspace& workspace) const;

  // Returns the part of an image of this size that WriteScene would read.
  Box NeededBox(Size size, std::span<const std::string_view> values, const Key& key,
                Arena& arena) const;

 private:
  class ViewWriter;
  struct Entry {
    proto::Field::Kind kind;
    bool in_scene;
    size_t place;
    uint64_t unit_bytes = 0;  // The size of a row, or of one entry of a ragged row.
  };

  proto::Field FieldOfView(proto::Field field, size_t view, bool ragged, Stacking stacking) const;
  std::span<const Object> ObjectsOf(std::span<const std::string_view> values, Size size,
                                    Arena& arena) const;

  std::optional<Pipeline> pipeline_;
  Fields fields_;
  BatchLayout layout_;
  std::vector<Entry> entries_;  // There is one for each stored field.
  std::optional<size_t> boxes_;
  bool clip_;
};

}  // namespace seedfeed
