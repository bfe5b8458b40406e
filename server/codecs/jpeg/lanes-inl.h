// Decodes several runs of blocks in turn, one table entry from each. Decoding a symbol is a chain
// of dependent loads, so one run alone leaves most of a core idle.
//
// No branch depends on where a block ends, since that cannot be predicted. Instead a lane's whole
// state is its window of bits and its `place`, which counts coefficients through the run. The place
// selects the next lookup table, and each entry says how to advance the place.
#if defined(SEEDFEED_JPEG_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SEEDFEED_JPEG_LANES_INL_H_
#undef SEEDFEED_JPEG_LANES_INL_H_
#else
#define SEEDFEED_JPEG_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <utility>

#include "server/codecs/jpeg/step_tables.h"

HWY_BEFORE_NAMESPACE();
namespace seedfeed::jpeg::HWY_NAMESPACE {

// More lanes than this no longer fit in the registers of x86-64.
inline constexpr int kLanes = 4;

// A lane is idle, then busy from Start, then finished after some Advance, and idle again from Stop.
class Lanes {
 public:
  // Runs will have at most `mcus` MCUs. The lanes check no bounds, so `plain` must be readable for
  // the longest possible run past each bit that is given to Start.
  Lanes(const Frame& frame, int mcus, const uint8_t* plain, Arena& arena)
      : tables_(frame, mcus, arena), plain_(plain), mcu_values_(frame.mcu_blocks() * kBlockValues) {
    for (int lane = 0; lane < kLanes; ++lane)
      std::fill_n(Blocks(lane, mcus), mcus * mcu_values_, 0);
  }

  bool idle(int lane) const { return place_[lane] < kBlockValues; }
  bool finished(int lane) const { return place_[lane] >= kEnd; }

  void Start(int lane, uint64_t bit, int mcus) {
    bit_[lane] = bit;
    place_[lane] = kEnd - mcus * mcu_values_;
  }

  // Decodes until a lane has finished. One must be busy. Returns false if it met a bad code.
  bool Advance() {
    AdvanceAll(std::make_index_sequence<kLanes>());
    return !bad_code_;
  }

  // Returns the blocks of a finished run, in which each DC is still a difference. The caller must
  // leave them as zeros.
  int16_t* Blocks(int lane, int mcus) { return &values_[lane][kEnd - mcus * mcu_values_]; }

  // Returns the bit at which a finished run ended.
  uint64_t Stop(int lane) {
    place_[lane] = 0;
    return bit_[lane];
  }

 private:
  static constexpr size_t kEnd = StepTables::kEnd;
  static_assert(std::has_single_bit(kEnd), "one test of this bit finds a finished lane");
  static constexpr int kStepsPerRefill = 56 / StepTables::kMostBits;

  struct State {
    // Its lowest bit is set when it is filled, so its trailing zeros count the bits used since.
    uint64_t window;
    uint64_t place;
  };

  HWY_INLINE uint64_t Refill(size_t lane, uint64_t window) {
    bit_[lane] += __builtin_ctzll(window);
    return PeekBits(plain_, bit_[lane]) | 1;
  }

  HWY_NOINLINE State TakeRareStep(size_t lane, State state) {
    const uint64_t window = Refill(lane, state.window);
    Symbol symbol = tables_.FindRare(state.place, window);
    if (HWY_UNLIKELY(!symbol.valid)) {
      bad_code_ = true;
      symbol = {};
    }
    const uint64_t place =
        symbol.advance != 0 ? state.place + symbol.advance : (state.place | (kBlockValues - 1)) + 1;
    values_[lane][place - 1] = static_cast<int16_t>(symbol.Value(window));
    return {Refill(lane, window << symbol.bits()), place};
  }

  HWY_INLINE State TakeStep(size_t lane, State state) {
    const Step& step = tables_.Find(state.place, state.window);
    const uint64_t bits = step.bits;
    if (HWY_UNLIKELY(bits == Step::kRare)) return TakeRareStep(lane, state);
    const uint64_t lead_place = state.place + step.lead_run;
    const uint64_t place = (state.place | step.fill) + step.advance;
    const auto value = static_cast<int16_t>((state.window >> (-bits & 63)) + step.bias);
    values_[lane][lead_place] = step.lead;
    values_[lane][place - 1] = value;
    return {state.window << bits, place};
  }

  template <size_t... kLane>
  HWY_NOINLINE void AdvanceAll(std::index_sequence<kLane...> /*lanes*/) {
    std::array<State, kLanes> state{State{Refill(kLane, 1), place_[kLane]}...};
    do {
#pragma GCC unroll 8
      for (int step = 0; step < kStepsPerRefill; ++step) {
        ((state[kLane] = TakeStep(kLane, state[kLane])), ...);
      }
      ((state[kLane].window = Refill(kLane, state[kLane].window)), ...);
    } while (((state[kLane].place | ...) & kEnd) == 0);
    ((place_[kLane] = state[kLane].place), ...);
  }

  // Everything that the loop touches is in this object, so one register addresses it all.
  StepTables tables_;
  // The padding also keeps the lanes in different sets of the CPU's cache.
  alignas(64) std::array<std::array<int16_t, kEnd + 7 * kBlockValues>, kLanes> values_;
  std::array<uint64_t, kLanes> bit_{};
  std::array<uint64_t, kLanes> place_{};
  const uint8_t* plain_;
  size_t mcu_values_;
  bool bad_code_ = false;
};

}  // namespace seedfeed::jpeg::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
