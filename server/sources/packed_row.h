// The fields of a packed row in each style (docs/stream.md, "Documents").
#pragma once

#include <span>

#include "common/ipc/fields.h"
#include "server/sources/packing.h"

namespace seedfeed {

class PackedRowWriter {
 public:
  // The tokens that have been read for a row.
  struct Content {
    std::span<const Packing::Piece> pieces;
    // If the documents have a loss mask, this has a byte for each token and for `next`.
    const uint8_t* mask;
    // The token that follows the row's last piece. It is needed only if shifts() and that piece
    // continues.
    int64_t next;
  };

  // Throws if the style is unknown, or `pad` is negative.
  explicit PackedRowWriter(const proto::Packed& spec);

  // The first field is the tokens.
  Fields MakeFields() const;
  bool shifts() const { return style_ == Style::kMegatron; }

  // Pads the tokens, which are in out[0] already, and writes the other fields.
  void Finish(const Content& content, std::span<std::byte* const> out) const;

 private:
  enum class Style { kPlain, kTransformers, kMegatron };

  void FinishPlain(const Content& content, std::span<std::byte* const> out) const;
  void FinishTransformers(const Content& content, std::span<std::byte* const> out) const;
  void FinishMegatron(const Content& content, std::span<std::byte* const> out) const;

  Style style_;
  uint32_t seq_len_;
  int64_t pad_;
};

}  // namespace seedfeed
