#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "seedfeed/dtype.h"
#include "seedfeed/error.h"

#pragma GCC visibility push(default)
namespace seedfeed {

// One field of a batch, such as "image" or "label". It is a view, valid as long as its batch.
//
// Most fields are stacked: their rows lie one after another as one array. A ragged field's rows
// differ in size, as boxes and texts do, and are read one at a time:
//
//   std::span<const float> boxes = batch["boxes"].row(0).as<const float>();
//   std::string_view caption = batch["text"].row(0).text();
class Field {
 public:
  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  // The shape in C order, with the rows first. Images are N×3×H×W, or N×H×W×3 after channels_last.
  // A ragged field has -1 for each extent that varies.
  std::span<const std::int64_t> shape() const { return shape_; }
  bool ragged() const { return !cells_.empty(); }
  // Returns one row as a field of its own, whose shape lacks the first extent.
  Field row(std::size_t row) const;

  // These three throw if the field is ragged.
  std::span<std::byte> bytes() const;
  // Returns the bytes of a row of text, which are UTF-8.
  std::string_view text() const;

  // Returns the field's elements. Throws unless T is their type. For a type that C++ lacks, such as
  // float16, use bytes().
  template <typename T>
  std::span<T> as() const {
    using Element = std::remove_const_t<T>;
    static_assert(std::is_arithmetic_v<Element>);
    const char* kind = std::is_same_v<Element, bool>       ? "bool"
                       : std::is_floating_point_v<Element> ? "float"
                       : std::is_signed_v<Element>         ? "int"
                                                           : "uint";
    Require(kind, 8 * sizeof(T));
    return {reinterpret_cast<T*>(bytes().data()), bytes_.size() / sizeof(T)};
  }

 private:
  friend class Loader;
  void Require(std::string_view kind, std::size_t bits) const;

  std::string name_;
  DType dtype_{};
  std::vector<std::int64_t> shape_;
  std::span<std::byte> bytes_;
  // For a ragged field, this has each row's shape and bytes.
  std::vector<std::pair<std::vector<std::int64_t>, std::span<std::byte>>> cells_;
};

// A batch is valid and writable for as long as it lives, even past its loader, and may be destroyed
// on any thread. It is a view of shared memory, or a copy if the trainer already holds eight such
// views.
class Batch {
 public:
  Batch() = default;
  Batch(Batch&&) = default;
  Batch& operator=(Batch&&) = default;

  // The number of rows.
  std::size_t size() const { return indices_.size(); }

  std::span<const Field> fields() const { return fields_; }
  // Throws if there is no such field. With Views, the images are "image.0", "image.1" and so on.
  const Field& operator[](std::string_view name) const;

  // For packed rows, returns where each document or padding starts in the rows joined end to end,
  // and then their total. FlashAttention calls this cu_seqlens.
  std::vector<std::int32_t> SequenceBounds() const;

  std::uint64_t epoch() const { return epoch_; }
  std::uint64_t step() const { return step_; }
  // The position in the epoch at which this step starts.
  std::uint64_t position() const { return position_; }
  // The dataset index of the sample in each row.
  std::span<const std::uint64_t> indices() const { return indices_; }
  // False for a row that pads the epoch's tail or stands in for a bad sample.
  std::span<const bool> valid() const { return valid_; }

 private:
  friend class Loader;

  std::shared_ptr<std::byte> memory_;
  std::vector<Field> fields_;
  std::uint64_t epoch_ = 0;
  std::uint64_t step_ = 0;
  std::uint64_t position_ = 0;
  std::span<const std::uint64_t> indices_;
  std::span<const bool> valid_;
};

}  // namespace seedfeed
#pragma GCC visibility pop
