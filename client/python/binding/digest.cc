// Hashes a batch of Python objects, for checking that a batch which was made twice is the same.
#include "client/python/binding/binding.h"
#include "client/python/binding/gil.h"
#include "common/base/hash.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;

class Digester {
 public:
  Digester(uint64_t start, nb::handle simplify) : simplify_(simplify) { hash_.Number(start); }

  void Add(nb::handle value, int depth) {
    PyObject* const it = value.ptr();
    if (depth > kMaxDepth) return;
    if (PyLong_Check(it)) {
      hash_.Number(PyLong_AsUnsignedLongLongMask(it));
    } else if (PyFloat_Check(it)) {
      hash_.Number(std::bit_cast<uint64_t>(PyFloat_AsDouble(it)));
    } else if (PyUnicode_Check(it)) {
      AddBytes(PyUnicode_DATA(it), PyUnicode_GET_LENGTH(it) * PyUnicode_KIND(it));
    } else if (PyList_Check(it) || PyTuple_Check(it)) {
      hash_.Number(PySequence_Fast_GET_SIZE(it));
      for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(it); ++i) {
        Add(nb::borrow(PySequence_Fast_GET_ITEM(it, i)), depth + 1);
      }
    } else if (PyDict_Check(it)) {
      AddDict(nb::borrow<nb::dict>(it), depth);
    } else if (!value.is_none() && !AddBuffer(it)) {
      Add(CallPython(simplify_, value), depth + 1);
    }
  }

  uint64_t value() const { return hash_.value(); }

 private:
  static constexpr int kMaxDepth = 12;
  static constexpr size_t kBlocks = 256;
  static constexpr size_t kBlockBytes = 256;

  // Of a long buffer, only evenly spaced blocks are read. Their spacing is odd, so that they do not
  // all fall on one column of a tensor.
  void AddBytes(const void* data, size_t size) {
    if (size <= 2 * kBlocks * kBlockBytes) {
      hash_.Bytes(data, size);
      return;
    }
    const size_t spacing = ((size - kBlockBytes) / (kBlocks - 1) - 1) | 1;
    hash_.Number(size);
    for (size_t block = 0; block < kBlocks; ++block) {
      hash_.Bytes(static_cast<const char*>(data) + block * spacing, kBlockBytes);
    }
  }

  // The entries are summed, since their order may follow the process's hash seed.
  void AddDict(const nb::dict& entries, int depth) {
    const Hash before = hash_;
    uint64_t sum = 0;
    for (const auto [key, item] : entries) {
      // WebDataset records here where its shard is, which changes when the data is moved.
      const auto is = [it = key.ptr()](const char* name) {
        return PyUnicode_Check(it) && PyUnicode_CompareWithASCIIString(it, name) == 0;
      };
      if (is("__url__") || is("__local_path__")) continue;
      hash_ = {};
      Add(key, depth + 1);
      Add(item, depth + 1);
      sum += hash_.value();
    }
    hash_ = before;
    hash_.Number(sum);
  }

  // Returns false unless the object is a dense block of plain values.
  bool AddBuffer(PyObject* it) {
    if (PyObject_CheckBuffer(it) == 0) return false;
    Py_buffer view;
    if (PyObject_GetBuffer(it, &view, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
      PyErr_Clear();
      return false;
    }
    // A structured value may hold pointers, or padding that nothing has written.
    const std::string_view format = view.format != nullptr ? view.format : "";
    const bool plain = format.find_first_of("OT") == std::string_view::npos;
    if (plain) AddBytes(view.buf, view.len);
    PyBuffer_Release(&view);
    return plain;
  }

  nb::handle simplify_;
  Hash hash_;
};

}  // namespace

void BindDigest(nb::module_& module) {
  module.def(
      "digest",
      [](nb::handle value, uint64_t start, nb::handle simplify) {
        Digester digester(start, simplify);
        digester.Add(value, 0);
        return digester.value();
      },
      nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace seedfeed
