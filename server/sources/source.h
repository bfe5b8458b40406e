#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "common/ipc/fd.h"
#include "common/stream/random.h"
#include "proto/control.pb.h"
#include "server/image/arena.h"

namespace seedfeed {

// A dataset's samples, as a worker reads them.
class Source {
 public:
  virtual ~Source() = default;

  // Writes sample `item` to `fields`, one place for each of DeliveredFields.
  // Throws BadSample if the sample is at fault, and Error if the machine or the job is.
  virtual void Load(uint64_t item, const Key& key, std::span<std::byte* const> fields,
                    Arena& arena) = 0;

  // Where a user finds the sample, for messages.
  virtual std::string Locate(uint64_t item) const = 0;
};

struct Scanned {
  proto::Catalog catalog;
  SharedFd index;
};

// Called now and then with the number of samples found so far.
using ScanProgress = std::function<void(uint64_t)>;

// Lists a source's samples. It may take minutes.
Scanned Scan(const proto::Source& spec, const ScanProgress& progress);

// Checks the transform. Reads no file.
google::protobuf::RepeatedPtrField<proto::Field> DeliveredFields(const proto::Source& spec,
                                                                 const proto::Catalog& catalog);

// Reads no file.
std::unique_ptr<Source> OpenSource(const proto::Source& spec, const proto::Catalog& catalog,
                                   const Fd& index);

}  // namespace seedfeed
