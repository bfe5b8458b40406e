#include "server/sources/packed_row.h"

#include <algorithm>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

constexpr int64_t kIgnoredLabel = -100;

// Sets out[i] to value_at(i). Runs of a fixed length are what the compiler turns into vector code.
template <typename T, typename ValueAt>
void Generate(T* __restrict out, size_t count, const ValueAt& value_at) {
  constexpr size_t kRun = 32;
  size_t done = 0;
  for (; done + kRun <= count; done += kRun) {
    for (size_t i = 0; i < kRun; ++i) out[done + i] = static_cast<T>(value_at(done + i));
  }
  for (; done < count; ++done) out[done] = static_cast<T>(value_at(done));
}

template <typename T>
void FillWith(T* out, size_t count, T value) {
  Generate(out, count, [value](size_t) { return value; });
}

template <typename T>
T* FieldAt(std::span<std::byte* const> out, size_t place) {
  return reinterpret_cast<T*>(out[place]);
}

size_t TokensIn(std::span<const Packing::Piece> pieces) {
  size_t count = 0;
  for (const Packing::Piece& piece : pieces) count += piece.count;
  return count;
}

void WritePositions(std::span<const Packing::Piece> pieces, size_t padding, int64_t* out) {
  const auto itself = [](size_t i) { return i; };
  for (const Packing::Piece& piece : pieces) {
    Generate(std::exchange(out, out + piece.count), piece.count, itself);
  }
  Generate(out, padding, itself);
}

}  // namespace

PackedRowWriter::PackedRowWriter(const proto::Packed& spec)
    : style_(spec.style() == "plain"      ? Style::kPlain
             : spec.style() == "megatron" ? Style::kMegatron
                                          : Style::kTransformers),
      seq_len_(spec.seq_len()),
      pad_(spec.pad()) {
  if (style_ == Style::kTransformers && spec.style() != "transformers") {
    Fail("style must be 'plain', 'transformers' or 'megatron', not '{}'", spec.style());
  }
  if (pad_ < 0) Fail("pad must be a token, not {}", pad_);
}

Fields PackedRowWriter::MakeFields() const {
  Fields fields;
  const auto kind = style_ == Style::kTransformers ? proto::Field::FLATTENED : proto::Field::PACKED;
  const auto add = [&](const char* name, DType dtype = DType::kInt64) {
    fields.Add(MakeField(name, dtype, {seq_len_}, kind));
  };
  add(style_ == Style::kTransformers ? "input_ids" : "tokens");
  if (style_ != Style::kPlain) add("labels");
  add("position_ids");
  if (style_ == Style::kPlain) {
    add("segment_ids", DType::kInt32);
    add("loss_mask", DType::kBool);
  } else if (style_ == Style::kMegatron) {
    add("loss_mask", DType::kFloat32);
  }
  return fields;
}

void PackedRowWriter::Finish(const Content& content, std::span<std::byte* const> out) const {
  const size_t real = TokensIn(content.pieces);
  FillWith(FieldAt<int64_t>(out, 0) + real, seq_len_ - real, pad_);
  WritePositions(content.pieces, seq_len_ - real,
                 FieldAt<int64_t>(out, style_ == Style::kPlain ? 1 : 2));
  switch (style_) {
    case Style::kPlain:
      return FinishPlain(content, out);
    case Style::kTransformers:
      return FinishTransformers(content, out);
    case Style::kMegatron:
      return FinishMegatron(content, out);
  }
}

void PackedRowWriter::FinishPlain(const Content& content, std::span<std::byte* const> out) const {
  auto* segments = FieldAt<int32_t>(out, 2);
  auto* loss_mask = FieldAt<uint8_t>(out, 3);
  size_t at = 0;
  int32_t segment = 0;
  for (const Packing::Piece& piece : content.pieces) {
    FillWith(segments + std::exchange(at, at + piece.count), piece.count, ++segment);
  }
  FillWith(segments + at, seq_len_ - at, 0);
  content.mask != nullptr ? std::memcpy(loss_mask, content.mask, at)
                          : std::memset(loss_mask, 1, at);
  std::memset(loss_mask + at, 0, seq_len_ - at);
}

void PackedRowWriter::FinishTransformers(const Content& content,
                                         std::span<std::byte* const> out) const {
  auto* labels = FieldAt<int64_t>(out, 1);
  const size_t real = TokensIn(content.pieces);
  std::memcpy(labels, out[0], real * sizeof *labels);
  for (size_t i = 0; content.mask != nullptr && i < real; ++i) {
    if (content.mask[i] == 0) labels[i] = kIgnoredLabel;
  }
  size_t at = 0;
  for (const Packing::Piece& piece : content.pieces) {
    labels[std::exchange(at, at + piece.count)] = kIgnoredLabel;
  }
  FillWith(labels + real, seq_len_ - real, kIgnoredLabel);
}

void PackedRowWriter::FinishMegatron(const Content& content,
                                     std::span<std::byte* const> out) const {
  auto* labels = FieldAt<int64_t>(out, 1);
  auto* loss_mask = FieldAt<float>(out, 3);
  const size_t real = TokensIn(content.pieces);
  std::memcpy(labels, FieldAt<int64_t>(out, 0) + 1, (seq_len_ - 1) * sizeof *labels);
  labels[real - 1] = content.next;
  if (const uint8_t* mask = content.mask; mask != nullptr) {
    Generate(loss_mask, real, [mask](size_t i) { return mask[i + 1]; });
  } else {
    FillWith(loss_mask, real, 1.0F);
  }
  size_t at = 0;
  for (const Packing::Piece& piece : content.pieces) {
    at += piece.count;
    if (piece.continues) continue;
    labels[at - 1] = pad_;
    loss_mask[at - 1] = 0;
  }
  FillWith(labels + real, seq_len_ - real, pad_);
  FillWith(loss_mask + real, seq_len_ - real, 0.0F);
}

}  // namespace seedfeed
