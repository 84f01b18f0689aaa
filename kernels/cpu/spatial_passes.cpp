// The passes of spatial clustering as SIMD loops. Compiled once for each instruction set, ISA.
#include "spatial_passes.h"

#include <type_traits>

#include "lane.h"

namespace {

template <class Value>
struct Packed {
  typedef Value Vector __attribute__((vector_size(sizeof(Value) * kWidth), aligned(1), may_alias));
};

template <class Value>
PER_SAMPLE auto packed(const Value* place) {
  return *reinterpret_cast<const typename Packed<Value>::Vector*>(place);
}

PER_SAMPLE Floats load(const float* place) { return packed(place); }
PER_SAMPLE Floats to_floats(Ints whole) { return __builtin_convertvector(whole, Floats); }
PER_SAMPLE Ints to_ints(Floats real) { return __builtin_convertvector(real, Ints); }

template <class Lane>
PER_SAMPLE Lane choose(Ints first, Lane a, Lane b) {
  return first ? a : b;
}

template <class Value, class Lane>
PER_SAMPLE void store(Value* place, Lane lane) {
  using Vector = typename Packed<Value>::Vector;
  *reinterpret_cast<Vector*>(place) = __builtin_convertvector(lane, Vector);
}

// GCC 12 would widen and gather these one lane at a time.
#if defined(__AVX512F__)
PER_SAMPLE Ints load(const std::uint8_t* place) {
  return Ints(_mm512_maskz_cvtepu8_epi32(0xffff, __m128i(packed(place))));
}
PER_SAMPLE Ints load(const std::uint16_t* place) {
  return Ints(_mm512_maskz_cvtepu16_epi32(0xffff, __m256i(packed(place))));
}
PER_SAMPLE Floats look_up(const float* table, Ints index) {
  return _mm512_mask_i32gather_ps(Floats{}, 0xffff, __m512i(index), table, sizeof(float));
}
PER_SAMPLE bool any_lane(Ints mask) { return _mm512_movepi32_mask(__m512i(mask)) != 0; }
#elif defined(__AVX2__)
PER_SAMPLE Ints load(const std::uint8_t* place) {
  return Ints(_mm256_cvtepu8_epi32(_mm_loadu_si64(place)));
}
PER_SAMPLE Ints load(const std::uint16_t* place) {
  return Ints(_mm256_cvtepu16_epi32(__m128i(packed(place))));
}
PER_SAMPLE Floats look_up(const float* table, Ints index) {
  return _mm256_i32gather_ps(table, __m256i(index), sizeof(float));
}
PER_SAMPLE bool any_lane(Ints mask) { return _mm256_movemask_ps(Floats(mask)) != 0; }
#else
template <class Value>
PER_SAMPLE Ints load(const Value* place) {
  return __builtin_convertvector(packed(place), Ints);
}
PER_SAMPLE Floats look_up(const float* table, Ints index) {
  return Floats{table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}
PER_SAMPLE bool any_lane(Ints mask) { return (mask[0] | mask[1] | mask[2] | mask[3]) != 0; }
#endif

}  // namespace

// The lane's functions come first.
#include "../mean_field.cuh"
#include "../spatial.cuh"

namespace {

template <class Pass>
void sweep(const Pass pass, Index start, Index stop, Index*) {
  for (Index site = start; site < stop; site += kWidth) pass.at(site);
}

void sweep(const Update pass, Index start, Index stop, Index* __restrict sums) {
  const Scratch scores(pass.clusters);
  Index changed = 0, dissent = 0;
  for (Index site = start; site < stop; site += kWidth) {
    const Outcome outcome = pass.at(site, static_cast<int>(pass.clusters), scores.data());
    if (!any_lane(outcome.valid != 0)) continue;
    for (int lane = 0; lane < kWidth; ++lane) {
      changed += outcome.changed[lane];
      dissent += outcome.dissent[lane];
    }
    for (int lane = 0; lane < kWidth; ++lane) {
      const int counted = outcome.valid[lane];
      pass.count_site(site + lane, outcome.winner[lane],
                      [&](Index slot) { sums[slot] += counted; });
    }
  }
  sums[pass.count_slots()] += changed;
  sums[pass.count_slots() + 1] += dissent;
}

}  // namespace

#define JOIN(isa, name) isa##name
#define NAMED(isa, name) JOIN(isa, name)
bool NAMED(ISA, _spatial)(const char* name, const void* arguments, std::size_t bytes, Index start,
                          Index stop, Index* sums) {
  [[maybe_unused]] const FlushDenormals flush;
  const auto run = [&](const char* known, auto pass) {
    if (__builtin_strcmp(name, known) != 0 || bytes != sizeof pass) return false;
    __builtin_memcpy(&pass, arguments, sizeof pass);
    sweep(pass, start, stop, sums);
    return true;
  };
  return run("spread", Spread{}) || run("collect", Collect{}) || run("despeckle", Despeckle{}) ||
         run("blur", Blur{}) || run("encode", Encode{}) || run("update", Update{});
}
