#include "server/formats/outline.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "common/base/fail.h"

namespace seedfeed {
namespace {

using Words = std::span<const int32_t>;

// A polygon is traced on a grid that is this much finer than the pixels.
constexpr int kFineness = 5;

// Rounds as pycocotools does, which for a negative number is not to the nearest.
int64_t OnGrid(double at) { return static_cast<int64_t>(std::trunc(at + 0.5)); }

template <typename Visit>
void EachPart(Words outline, const Visit& visit) {
  while (!outline.empty()) {
    if (outline.size() < 2 || static_cast<uint32_t>(outline[1]) > outline.size() - 2) {
      Fail<BadSample>("a segmentation is cut short");
    }
    visit(outline[0], outline.subspan(2, outline[1]));
    outline = outline.subspan(2 + outline[1]);
  }
}

// Combines a row with another, eight pixels at a time. Both must have room to a multiple of eight.
template <typename Combine>
void CombineRows(uint8_t* row, const uint8_t* other, int width, Combine combine) {
  for (int x = 0; x < width; x += 8) {
    uint64_t own = 0;
    uint64_t theirs = 0;
    std::memcpy(&own, row + x, 8);
    std::memcpy(&theirs, other + x, 8);
    own = combine(own, theirs);
    std::memcpy(row + x, &own, 8);
  }
}

Image Blank(Size size, Arena& arena) {
  Image image = Image::Make({size.height, (size.width + 7) / 8 * 8}, 1, arena);
  std::memset(image.data, 0, image.stride * image.height);
  image.width = size.width;
  return image;
}

// Collects the places at which a mask changes its value, as one walks down each column in turn.
class Edges {
 public:
  Edges(Size size, Arena& arena)
      : marks_(Blank(size, arena)), odd_(Blank({1, size.width}, arena)) {}

  // `y` may be the height, which is the place between this column and the next.
  void Mark(int x, int y) {
    if (y < marks_.height) *marks_.At(y, x) ^= 1;
    odd_.data[x] ^= 1;
  }

  Image Fill() const {
    uint8_t inside = 0;
    for (int x = 0; x < marks_.width; inside ^= odd_.data[x++]) marks_.data[x] ^= inside;
    for (int y = 1; y < marks_.height; ++y) {
      CombineRows(marks_.Row(y), marks_.Row(y - 1), marks_.width, std::bit_xor());
    }
    return marks_;
  }

 private:
  Image marks_;
  Image odd_;  // For each column, whether it has an odd number of marks.
};

struct Corner {
  int64_t x;
  int64_t y;
};

// Marks where one side of a polygon crosses the middle of each column. The side is a line of grid
// points, with one for each step along its longer axis.
void MarkSide(Corner from, Corner to, Size size, Edges& edges) {
  const int64_t wide = std::abs(to.x - from.x);
  const int64_t high = std::abs(to.y - from.y);
  const bool steep = high > wide;
  if (steep ? from.y > to.y : from.x > to.x) std::swap(from, to);
  const double slope = steep ? 1.0 * (to.x - from.x) / high : 1.0 * (to.y - from.y) / wide;
  const auto across = [&](int64_t step) {
    return OnGrid((steep ? from.x : from.y) + slope * step);
  };
  const int64_t first = (std::max<int64_t>(std::min(from.x, to.x), 0) + 2) / kFineness;
  for (int64_t column = first; column < size.width; ++column) {
    const int64_t x = kFineness * column + 2;  // The middle lies between this and the next.
    if (x >= std::max(from.x, to.x)) break;
    int64_t y = 0;
    if (steep) {
      // This finds the last step before the side crosses.
      int64_t before = 0;
      for (int64_t after = high; after - before > 1;) {
        const int64_t middle = (before + after) / 2;
        ((across(middle) <= x) == (slope > 0) ? before : after) = middle;
      }
      y = from.y + before;
    } else {
      y = std::min(across(x - from.x), across(x + 1 - from.x));
    }
    const int64_t row = (std::max<int64_t>(y, 0) + 2) / kFineness;
    edges.Mark(static_cast<int>(column), static_cast<int>(std::min<int64_t>(row, size.height)));
  }
}

}  // namespace

int32_t PolygonWord(double coordinate) {
  if (!(std::abs(coordinate) <= 1e8)) Fail("a polygon has the coordinate {}", coordinate);
  return static_cast<int32_t>(OnGrid(kFineness * coordinate));
}

// Each character holds five bits of a number, lowest first, and a sixth that says whether more
// follow. From the fourth on, a number is the difference from the length two before it.
void AppendPackedRuns(std::string_view text, std::vector<int32_t>& words) {
  const size_t start = words.size();
  int64_t number = 0;
  int bits = 0;
  for (const char character : text) {
    const int code = character - '0';
    if (code < 0 || code > 63 || bits > 30) Fail("its run lengths are damaged");
    number |= int64_t{code & 31} << bits;
    bits += 5;
    if ((code & 32) != 0) continue;
    if ((code & 16) != 0) number -= int64_t{1} << bits;
    if (words.size() - start > 2) number += words[words.size() - 2];
    if (number < 0 || number > INT32_MAX) Fail("its run lengths are damaged");
    words.push_back(static_cast<int32_t>(number));
    number = bits = 0;
  }
  if (bits != 0) Fail("its run lengths are cut short");
}

void CheckOutline(Words outline, Size size) {
  EachPart(outline, [&](int32_t part, Words lengths) {
    if (part == kPolygon) return;
    uint64_t pixels = 0;
    for (const int32_t length : lengths) pixels += static_cast<uint32_t>(length);
    if (pixels != uint64_t{1} * size.height * size.width) {
      Fail<BadSample>("a mask's run lengths cover {} pixels, but its image is {}x{}", pixels,
                      size.height, size.width);
    }
  });
}

Image DrawOutline(Words outline, Size size, Arena& arena) {
  CheckOutline(outline, size);
  const Image mask = Blank(size, arena);
  EachPart(outline, [&](int32_t part, Words words) {
    const Arena::Scope scope(arena);
    Edges edges(size, arena);
    const size_t corners = part == kPolygon ? words.size() / 2 : 0;
    for (size_t i = 0; i < corners; ++i) {
      const size_t next = (i + 1) % corners;
      MarkSide({words[2 * i], words[2 * i + 1]}, {words[2 * next], words[2 * next + 1]}, size,
               edges);
    }
    int64_t at = 0;
    for (const int32_t length : part == kPolygon ? Words() : words) {
      at += static_cast<uint32_t>(length);
      if (at / size.height == size.width) break;
      edges.Mark(static_cast<int>(at / size.height), static_cast<int>(at % size.height));
    }
    const Image filled = edges.Fill();
    for (int y = 0; y < size.height; ++y) {
      CombineRows(mask.Row(y), filled.Row(y), size.width, std::bit_or());
    }
  });
  return mask;
}

}  // namespace seedfeed
