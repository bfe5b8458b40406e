#include "server/formats/npy.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <map>

#include "common/base/dtypes.h"
#include "common/base/fail.h"

namespace seedfeed {
namespace {

[[noreturn]] void FailHeader() { Fail("its .npy header is damaged"); }

// Reads the Python literals that a header is made of.
class Literals {
 public:
  explicit Literals(std::string_view text) : rest_(text) {}

  bool Skip(std::string_view word) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void Expect(std::string_view word) {
    if (!Skip(word)) FailHeader();
  }

  std::string_view Text() {
    const char* quote = Skip("'") ? "'" : (Expect("\""), "\"");
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    Expect(quote);
    return text;
  }

  std::vector<int64_t> Shape() {
    std::vector<int64_t> shape;
    for (Expect("("); !Skip(")"); Skip(",")) {
      const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), shape.emplace_back());
      if (error != std::errc() || shape.back() < 0 || shape.size() > 64) FailHeader();
      rest_.remove_prefix(end - rest_.begin());
      Skip("L");  // Python 2 wrote this suffix.
    }
    return shape;
  }

 private:
  std::string_view rest_;
};

// Parses a NumPy type description such as "<f4".
DType DTypeOf(std::string_view description) {
  if (description.size() < 2) FailHeader();
  if (description[1] == 'O') Fail("it holds Python objects, which cannot be read without pickle");
  const std::map<char, const char*> kinds{
      {'i', "int"}, {'u', "uint"}, {'f', "float"}, {'c', "complex"}};
  uint8_t bytes = 0;
  std::from_chars(description.begin() + 2, description.end(), bytes);
  std::optional<DType> dtype;
  if (description.substr(1) == "b1") dtype = DType::kBool;
  if (const auto kind = kinds.find(description[1]); kind != kinds.end()) {
    dtype = DTypeNamed(fmt::format("{}{}", kind->second, 8 * bytes));
  }
  if (!dtype) Fail("its type '{}' is not numeric", description);
  return *dtype;
}

}  // namespace

NpyHeader ParseNpy(std::string_view head, uint64_t file_bytes) {
  if (head.starts_with("PK")) Fail("it is an .npz archive; save each array with numpy.save");
  if (!head.starts_with(kNpyMagic) || head.size() < 12) Fail("it is not an .npy file");
  if (head[6] < 1 || head[6] > 3) Fail("it is of .npy version {}, and 1 to 3 are known", +head[6]);
  const size_t start = head[6] == 1 ? 10 : 12;
  NpyHeader header;
  std::memcpy(&header.offset, &head[8], start - 8);
  header.offset += start;
  if (header.offset > head.size()) FailHeader();

  Literals text(head.substr(start, header.offset - start));
  unsigned seen = 0;
  for (text.Expect("{"); !text.Skip("}"); text.Skip(",")) {
    const std::string_view key = text.Text();
    text.Expect(":");
    if (key == "descr") {
      if (text.Skip("[")) Fail("it holds records; save each of their fields as an array");
      const std::string_view description = text.Text();
      header.dtype = DTypeOf(description);
      header.big_endian = description[0] == '>';
      seen |= 1;
    } else if (key == "fortran_order") {
      header.fortran_order = text.Skip("True");
      if (!header.fortran_order) text.Expect("False");
      seen |= 2;
    } else if (key == "shape") {
      header.shape = text.Shape();
      seen |= 4;
    } else {
      FailHeader();
    }
  }
  if (seen != 7) FailHeader();
  uint64_t bytes = SizeOf(header.dtype);
  for (const int64_t extent : header.shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) FailHeader();
  }
  if (bytes > file_bytes - header.offset) {
    Fail("it is truncated: it has {} bytes of values, and its shape needs {}",
         file_bytes - header.offset, bytes);
  }
  return header;
}

void SwapBytes(std::byte* values, uint64_t bytes, DType dtype) {
  const bool complex = std::string_view(NameOf(dtype)).starts_with("complex");
  const size_t unit = SizeOf(dtype) / (complex ? 2 : 1);
  for (uint64_t at = 0; at < bytes; at += unit) std::reverse(values + at, values + at + unit);
}

}  // namespace seedfeed
