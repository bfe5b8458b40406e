#include "server/ops/masks.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

// Calls `visit` with a value of the C++ type that stands for a mask's type.
template <typename Visit>
void WithMaskType(DType dtype, const Visit& visit) {
  if (dtype == DType::kUint16) return visit(uint16_t{});
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  if (dtype == DType::kFloat32) return visit(float{});
  visit(uint8_t{});
}

template <typename Out, typename In>
bool Fits(In value) {
  if constexpr (std::is_floating_point_v<Out>) {
    return true;
  } else {
    const auto real = static_cast<double>(value);
    return real >= static_cast<double>(std::numeric_limits<Out>::lowest()) &&
           real < static_cast<double>(std::numeric_limits<Out>::max()) + 1 &&
           real == static_cast<double>(static_cast<Out>(value));
  }
}

template <typename In, typename Out>
void CheckMaskValues(const Image& in, DType dtype) {
  if constexpr (!std::is_same_v<In, Out> &&
                (sizeof(In) >= sizeof(Out) || !std::is_integral_v<In>)) {
    for (int y = 0; y < in.height; ++y) {
      for (const In value : std::span(reinterpret_cast<const In*>(in.Row(y)), in.width)) {
        if (Fits<Out>(value)) continue;
        Fail(
            "the mask has the value {}, but masks are delivered as {}; choose a wider type, as "
            "in ToDtype({{'image': ..., 'mask': 'int64'}})",
            value, NameOf(dtype));
      }
    }
  }
}

int32_t BeforeResize(int32_t at, int from, int to, bool centred) {
  // torch computes this in float32, and the last bit decides some pixels.
  const float scale = static_cast<float>(from) / static_cast<float>(to);
  const float place = (static_cast<float>(at) + (centred ? 0.5F : 0)) * scale;
  return std::min(static_cast<int32_t>(place), from - 1);
}

}  // namespace

bool IsDeliveredMaskType(DType dtype) {
  return dtype == DType::kUint8 || dtype == DType::kInt32 || dtype == DType::kInt64 ||
         dtype == DType::kFloat32;
}

bool IsStoredMaskType(DType dtype) {
  return IsDeliveredMaskType(dtype) || dtype == DType::kUint16 || dtype == DType::kBool;
}

MaskMap::MaskMap(const Move* last, Size size, Arena& arena)
    : size_(size), xs_(arena.Make<int32_t>(size.width)), ys_(arena.Make<int32_t>(size.height)) {
  std::iota(xs_.begin(), xs_.end(), 0);
  std::iota(ys_.begin(), ys_.end(), 0);
  int32_t number = 0;
  for (const Move* move = last; move != nullptr; move = move->earlier) ++number;
  fills_ = arena.Make<double>(number);
  for (const Move* move = last; move != nullptr; move = move->earlier) {
    fills_[--number] = move->fill;
    move->kind == Move::kWarp ? UndoWarp(*move, -1 - number, arena)
                              : UndoAlongAxes(*move, -1 - number);
  }
}

void MaskMap::UndoAlongAxes(const Move& move, int32_t outside) {
  const auto undo = [&](std::span<int32_t> places, int from, int start, int to, Move::Kind flip) {
    for (int32_t& at : places) {
      if (at < 0) continue;
      if (move.kind == Move::kWindow) {
        at = Inside(at + start, from, move.mode);
        if (at < 0) at = outside;
      } else if (move.kind == flip) {
        at = from - 1 - at;
      } else if (from != to) {
        at = BeforeResize(at, from, to, move.kind == Move::kCentredResize);
      }
    }
  };
  undo(xs_, move.from.width, move.to.left, move.to.width, Move::kFlipAcross);
  undo(ys_, move.from.height, move.to.top, move.to.height, Move::kFlipDown);
}

void MaskMap::UndoWarp(const Move& move, int32_t outside, Arena& arena) {
  if (!std::exchange(warped_, true)) {
    const size_t width = size_.width;
    const std::span<int32_t> xs = arena.Make<int32_t>(width * size_.height);
    const std::span<int32_t> ys = arena.Make<int32_t>(xs.size());
    for (size_t row = 0; row < ys_.size(); ++row) {
      std::ranges::copy(xs_, &xs[row * width]);
      std::fill_n(&ys[row * width], width, ys_[row]);
    }
    xs_ = xs;
    ys_ = ys;
  }
  const Projection& m = move.map;
  const bool affine = m[6] == 0 && m[7] == 0;
  for (size_t i = 0; i < xs_.size(); ++i) {
    if (xs_[i] < 0 || ys_[i] < 0) continue;
    const double column = xs_[i] + 0.5;
    const double row = ys_[i] + 0.5;
    double x = m[0] * column + m[1] * row + m[2];
    double y = m[3] * column + m[4] * row + m[5];
    if (!affine) {
      const double depth = m[6] * column + m[7] * row + 1;
      x /= depth;
      y /= depth;
    }
    const bool inside = x >= 0 && y >= 0 && x < move.from.width && y < move.from.height;
    xs_[i] = inside ? static_cast<int32_t>(x) : outside;
    ys_[i] = inside ? static_cast<int32_t>(y) : outside;
  }
}

template <typename In, typename Out>
void MaskMap::Gather(const Image& in, Out* out) const {
  const size_t width = size_.width;
  const auto take = [&](int32_t x, int32_t y) {
    if ((x | y) < 0) return static_cast<Out>(fills_[-1 - std::min(x, y)]);
    return static_cast<Out>(reinterpret_cast<const In*>(in.Row(y))[x]);
  };
  if (warped_) {
    for (size_t i = 0; i < xs_.size(); ++i) out[i] = take(xs_[i], ys_[i]);
    return;
  }
  const bool no_fill = std::ranges::min(xs_) >= 0;
  for (size_t row = 0; row < ys_.size(); ++row, out += width) {
    const int32_t y = ys_[row];
    if (row > 0 && y == ys_[row - 1]) {
      std::copy_n(out - width, width, out);
    } else if (no_fill && y >= 0) {
      const auto* values = reinterpret_cast<const In*>(in.Row(y));
      std::ranges::transform(xs_, out, [values](int32_t x) { return static_cast<Out>(values[x]); });
    } else {
      std::ranges::transform(xs_, out, [&take, y](int32_t x) { return take(x, y); });
    }
  }
}

void MaskMap::Write(const Mask& mask, DType dtype, std::byte* out) const {
  WithMaskType(dtype, [&]<typename Out>(Out) {
    for (const double fill : fills_) {
      if (!Fits<Out>(fill) || (dtype == DType::kBool && fill > 1)) {
        Fail("a mask of {} cannot hold the fill {}", NameOf(dtype), fill);
      }
    }
    WithMaskType(mask.dtype, [&]<typename In>(In) {
      CheckMaskValues<In, Out>(mask.values, dtype);
      Gather<In>(mask.values, reinterpret_cast<Out*>(out));
    });
  });
}

}  // namespace seedfeed
