#include "server/codecs/jpeg/stuffing.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "server/codecs/jpeg/stuffing.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<uint8_t, 32> kBytes;

// Copies up to the first 0xFF, or all of `in` if it has none, and returns that length.
HWY_INLINE size_t CopyToEscape(Bytes in, uint8_t* out) {
  size_t done = 0;
  for (; done + hn::Lanes(kBytes) <= in.size(); done += hn::Lanes(kBytes)) {
    const auto bytes = hn::LoadU(kBytes, &in[done]);
    hn::StoreU(bytes, kBytes, out + done);
    const intptr_t found = hn::FindFirstTrue(kBytes, hn::Eq(bytes, hn::Set(kBytes, 0xFF)));
    if (found >= 0) return done + found;
  }
  for (; done < in.size() && in[done] != 0xFF; ++done) out[done] = in[done];
  return done;
}

uint8_t CopyToMarker(Bytes& in, uint8_t*& out) {
  Bytes from = in;
  uint8_t* to = out;
  uint8_t marker = 0;
  for (;;) {
    const size_t length = CopyToEscape(from, to);
    to += length;
    if (from.size() - length < 2) break;
    marker = from[length + 1];
    from = from.subspan(length + 2);
    if (marker != 0) break;
    *to++ = 0xFF;
  }
  in = from;
  out = to;
  return marker;
}

size_t CountEscapes(Bytes plain) {
  size_t count = 0;
  for (; plain.size() >= hn::Lanes(kBytes); plain = plain.subspan(hn::Lanes(kBytes))) {
    count += hn::CountTrue(kBytes, hn::Eq(hn::LoadU(kBytes, plain.data()), hn::Set(kBytes, 0xFF)));
  }
  return count + std::ranges::count(plain, 0xFF);
}

}  // namespace
}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace seedfeed::jpeg {

HWY_EXPORT(CopyToMarker);
HWY_EXPORT(CountEscapes);

uint8_t Unstuff(Bytes& in, uint8_t*& out) { return HWY_DYNAMIC_DISPATCH(CopyToMarker)(in, out); }

size_t StuffedSize(Bytes plain) { return plain.size() + HWY_DYNAMIC_DISPATCH(CountEscapes)(plain); }

}  // namespace seedfeed::jpeg
#endif
