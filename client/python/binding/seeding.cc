// Seeds the Mersenne Twisters of `random`, NumPy and torch (docs/stream.md, "Python datasets").
//
// The libraries' own seeding takes 10 µs for the three, and torch's keeps only 32 bits of the seed.
// So these functions write each generator's state in place. _worker/generators.py checks at
// import that the layouts below are right.
#include <array>
#include <cstring>

#include "client/python/binding/binding.h"
#include "common/stream/random.h"

namespace seedfeed {
namespace {

namespace nb = nanobind;

constexpr int kWords = 624;

struct PythonTwister {
  PyObject head;
  int position;
  std::array<uint32_t, kWords> state;
};

struct NumpyTwister {
  std::array<uint32_t, kWords> state;
  int position;
};

// The layout of the first bytes that torch.Generator.get_state returns.
struct TorchTwister {
  uint64_t seed;
  int left;
  int seeded;
  uint64_t next;
  std::array<uint64_t, kWords> state;
};

// Fills the state with SplitMix64's outputs. Each output gives two words, the low half first.
template <typename T>
void FillState(std::array<T, kWords>& state, uint64_t word) {
  for (size_t i = 0; i < kWords; i += 2) {
    const uint64_t pair = Scramble(word += 0x9E3779B97F4A7C15);
    state[i] = static_cast<uint32_t>(pair);
    state[i + 1] = static_cast<uint32_t>(pair >> 32);
  }
}

template <typename T>
T& At(uintptr_t address) {
  return *reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace

void BindSeeding(nb::module_& module) {
  module.def("key_words", [](uint64_t seed, uint64_t epoch, uint64_t index, uint64_t visit,
                             uint32_t kind, uint32_t occurrence) {
    Draws draws({seed, epoch, index, visit}, Purpose(kind, occurrence));
    const std::array words{draws.Word(), draws.Word(), draws.Word(), draws.Word()};
    return nb::make_tuple(words[0], words[1], words[2], words[3]);
  });
  module.def("fill_python", [](nb::handle generator, uint64_t word) {
    auto& twister = *reinterpret_cast<PythonTwister*>(generator.ptr());
    FillState(twister.state, word);
    twister.position = kWords;
  });
  module.def("fill_numpy", [](uintptr_t address, uint64_t word) {
    auto& twister = At<NumpyTwister>(address);
    FillState(twister.state, word);
    twister.position = kWords;
  });
  module.def("fill_torch", [](uintptr_t address, uint64_t word) {
    auto& twister = At<TorchTwister>(address);
    twister.seed = word >> 1;
    FillState(twister.state, word);
  });
  module.attr("SAMPLE_KIND") = +kPythonSampleKind;
  module.attr("BATCH_KIND") = +kPythonBatchKind;
  module.attr("SAMPLER_KIND") = +kPythonSamplerKind;
  module.attr("CALL_KIND") = +kPythonCallKind;
  module.attr("LANE_KIND") = +kLaneKind;
  module.attr("SETUP_KIND") = +kPythonSetupKind;
}

}  // namespace seedfeed
