// The spatial passes' lane on the CPU: a SIMD vector of adjacent sites.
#pragma once

#include <cstdint>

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
