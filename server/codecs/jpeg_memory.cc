#include "server/codecs/jpeg_memory.h"

#include <cstring>

namespace seedfeed {
namespace {

Arena& ArenaOf(j_common_ptr decoder) { return *static_cast<Arena*>(decoder->client_data); }

void* AllocateObject(j_common_ptr decoder, int /*pool*/, size_t bytes) {
  return ArenaOf(decoder).Allocate(bytes);
}

// The memory is zeroed, so that pixels which a damaged file leaves unwritten do not depend on the
// previous file.
template <typename T>
T** AllocateRows(j_common_ptr decoder, int /*pool*/, JDIMENSION columns, JDIMENSION rows) {
  // libjpeg-turbo's vector code expects each row to be aligned and padded to 64 bytes.
  const size_t row_bytes = (columns * sizeof(T) + 63) / 64 * 64;
  const std::span<std::byte> bytes = ArenaOf(decoder).Make<std::byte>(row_bytes * rows);
  std::memset(bytes.data(), 0, bytes.size());
  const std::span<T*> pointers = ArenaOf(decoder).Make<T*>(rows);
  for (size_t y = 0; y < rows; ++y) pointers[y] = reinterpret_cast<T*>(&bytes[y * row_bytes]);
  return pointers.data();
}

// A "virtual array" holds a progressive file's coefficients. Ours is all in memory, so its opaque
// handle can be the row pointers themselves.
jvirt_barray_ptr RequestBlocks(j_common_ptr decoder, int pool, boolean /*pre_zero*/,
                               JDIMENSION columns, JDIMENSION rows, JDIMENSION /*max_access*/) {
  return reinterpret_cast<jvirt_barray_ptr>(AllocateRows<JBLOCK>(decoder, pool, columns, rows));
}

JBLOCKARRAY AccessBlocks(j_common_ptr /*decoder*/, jvirt_barray_ptr array, JDIMENSION first_row,
                         JDIMENSION /*rows*/, boolean /*writable*/) {
  return reinterpret_cast<JBLOCKARRAY>(array) + first_row;
}

}  // namespace

void AllocateFromArena(jpeg_decompress_struct& decoder) {
  jpeg_memory_mgr& memory = *decoder.mem;
  memory.alloc_small = AllocateObject;
  memory.alloc_large = AllocateObject;
  memory.alloc_sarray = AllocateRows<JSAMPLE>;
  memory.alloc_barray = AllocateRows<JBLOCK>;
  memory.request_virt_barray = RequestBlocks;
  memory.access_virt_barray = AccessBlocks;
}

}  // namespace seedfeed
