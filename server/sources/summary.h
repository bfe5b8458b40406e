#pragma once

#include <functional>
#include <optional>

#include "common/base/hash.h"
#include "proto/control.pb.h"

namespace seedfeed {

// Collects a source's DataSummary during its scan.
struct Summarizer {
  // Where an image is stored. Without `bytes`, it is the whole file.
  struct Place {
    std::string path;
    uint64_t offset = 0;
    std::optional<uint64_t> bytes = {};
  };

  // Adds a sample of the bytes of a few of `count` images to `contents`.
  void SampleImages(uint64_t count, const std::function<Place(uint64_t)>& place_of);
  // Adds the summary to a catalog that already has its classes.
  void Write(const char* kind, const std::string& settings, proto::Catalog& catalog);

  uint64_t files = 0;
  Hash names = {};
  Hash sizes = {};
  std::optional<Hash> labels = {};
  std::optional<Hash> contents = Hash();  // It is unset if a fault kept a sample from being read.
};

}  // namespace seedfeed
