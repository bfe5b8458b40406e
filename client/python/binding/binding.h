// The parts of the private extension module seedfeed._core, one file each. The trainer and its
// Python workers load the same module. client/python/seedfeed/_core.pyi documents its interface.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <tuple>

#include "common/ipc/fields.h"
#include "common/stream/plan.h"
#include "seedfeed/error.h"

namespace seedfeed {

void BindDaemonClient(nanobind::module_& module);
void BindDigest(nanobind::module_& module);
void BindDocuments(nanobind::module_& module);
void BindFork(nanobind::module_& module);
void BindLocal(nanobind::module_& module);
void BindLocalCaches(nanobind::module_& module);
void BindOps(nanobind::module_& module);
void BindPrefetcher(nanobind::module_& module);
void BindSeeding(nanobind::module_& module);
void BindScan(nanobind::module_& module);
void BindStorage(nanobind::module_& module);
void BindStream(nanobind::module_& module);
void BindWorker(nanobind::module_& module);

// Loading a sample failed, but the sample is not to blame, so it must not be replaced.
class Fault : public Error {
 public:
  using Error::Error;
};

// A dense NumPy array with one axis.
template <typename T>
using Vector = nanobind::ndarray<const T, nanobind::ndim<1>, nanobind::c_contig>;

// In Python, a cursor is the tuple (seed, epoch, position).
using CursorTuple = std::tuple<uint64_t, uint64_t, uint64_t>;
inline CursorTuple AsTuple(const Cursor& at) { return {at.seed, at.epoch, at.position}; }
inline Cursor AsCursor(const CursorTuple& at) {
  return {std::get<0>(at), std::get<1>(at), std::get<2>(at)};
}

// Returns each field as the tuple that _core.pyi calls _Field.
nanobind::list AsList(const BatchLayout& layout);

// In Python, samples are a list of (index, visit).
inline nanobind::list AsList(std::span<const Sample> samples) {
  nanobind::list pairs;
  for (const Sample& sample : samples)
    pairs.append(nanobind::make_tuple(sample.index, sample.visit));
  return pairs;
}

}  // namespace seedfeed
