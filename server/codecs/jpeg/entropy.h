#pragma once

#include "server/codecs/jpeg/seek_table.h"

namespace seedfeed::jpeg {

// A row of blocks is padded with zeros to a multiple of this, so that vector code needs no tail.
inline constexpr size_t kBlockGroup = 8;

constexpr size_t PaddedBlocks(size_t blocks) {
  return (blocks + kBlockGroup - 1) / kBlockGroup * kBlockGroup;
}

// Receives the coefficients of each row of MCUs, from the top down.
class RowSink {
 public:
  virtual ~RowSink() = default;
  // `blocks` has each component's rows of blocks in turn, each padded to kBlockGroup. A block is 64
  // quantised coefficients in the order of the file. Returns false to stop the decoding.
  virtual bool Take(const int16_t* blocks) = 0;
};

// Decodes the coefficients of a rectangle of MCUs. `data` is the part of the file that holds their
// rows. Returns false if the sink stopped it, or if the data and the table disagree.
bool DecodeCoefficients(const SeekTable& table, const Box& mcus, Bytes data, RowSink& sink,
                        Arena& arena);

}  // namespace seedfeed::jpeg
