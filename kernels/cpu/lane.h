// The CPU's lane: the widest float vector of the instruction set being compiled.
//
// Everything has internal linkage, or the linker could hand AVX-512 code to the baseline.
#pragma once

#include <string.h>

#include <cstdint>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

#include "passes.h"

#define PER_SAMPLE inline __attribute__((always_inline))
#define GPU_UNROLL
// For a loop of at most eight steps, whose indices must become constants on both devices.
#define UNROLL _Pragma("GCC unroll 8")
// Vectors are worked on in groups: their chains are independent, and share each center's load.
#define EACH_VECTOR(count) _Pragma("GCC unroll 4") for (int v = 0; v < (count); ++v)
// For a loop whose steps share no memory, which GCC doubts even of `__restrict` pointers.
#if defined(__clang__)
#define INDEPENDENT_STEPS
#else
#define INDEPENDENT_STEPS _Pragma("GCC ivdep")
#endif

namespace {

#if defined(__AVX512F__)
constexpr int kWidth = 16;
#elif defined(__AVX2__)
constexpr int kWidth = 8;
#else
constexpr int kWidth = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kWidth)));
typedef std::int32_t Ints __attribute__((vector_size(4 * kWidth)));

#if defined(__AVX512F__)
// The masked forms, since GCC 12 warns of the others' undefined operand.
PER_SAMPLE Floats lesser(Floats a, Floats b) { return _mm512_maskz_min_ps(0xffff, a, b); }
PER_SAMPLE Floats rough_reciprocal(Floats x) { return _mm512_maskz_rcp14_ps(0xffff, x); }
#elif defined(__AVX2__)
PER_SAMPLE Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
PER_SAMPLE Floats rough_reciprocal(Floats x) { return _mm256_rcp_ps(x); }
#else
PER_SAMPLE Floats lesser(Floats a, Floats b) { return a < b ? a : b; }
#endif

PER_SAMPLE Floats reciprocal(Floats x) {
#if defined(__AVX2__)
  const Floats rough = rough_reciprocal(x);
  return rough + rough * (1.0f - x * rough);
#else
  return 1.0f / x;
#endif
}

constexpr float kLn2 = 0.69314718056f;

// For x >= 0: the exponent, plus a series for a mantissa between sqrt(1/2) and sqrt(2).
PER_SAMPLE Floats log_2(Floats x) {
  constexpr std::int32_t kRootHalfBits = 0x3f3504f3;
  const Ints exponent = (Ints(x) - kRootHalfBits) >> 23;
  const Floats mantissa = Floats(Ints(x) - (exponent << 23));
  const Floats s = (mantissa - 1.0f) * reciprocal(mantissa + 1.0f), s2 = s * s;
  const Floats atanh = s * (1.0f + s2 * (1.0f / 3 + s2 * (1.0f / 5 + s2 * (1.0f / 7))));
  const Floats log = __builtin_convertvector(exponent, Floats) + atanh * (2.0f / kLn2);
  return x > 0.0f ? log : Floats{} - __builtin_inff();
}

// For x < 128: a series for the fraction, with the whole part added to the exponent.
PER_SAMPLE Floats exp_2(Floats x) {
  constexpr float kRounder = 0x1.8p23f;  // Adding it leaves the nearest integer in the low bits.
  const Floats rounded = x + kRounder;
  const Floats t = (x - (rounded - kRounder)) * kLn2;
  const Floats tail = 1.0f / 6 + t * (1.0f / 24 + t * (1.0f / 120 + t * (1.0f / 720)));
  const Floats fraction = 1.0f + t * (1.0f + t * (0.5f + t * tail));
  return x > -125.0f ? Floats(Ints(fraction) + (Ints(rounded) << 23)) : Floats{};
}

template <class Value>
PER_SAMPLE Floats load_floats(const Value* values) {
  Floats floats;
  if constexpr (sizeof(Value) == sizeof(float)) {
    __builtin_memcpy(&floats, values, sizeof floats);
  } else {
    // Lane by lane, which GCC turns into one widening load.
    Ints ints;
#pragma GCC unroll 16
    for (int lane = 0; lane < kWidth; ++lane) ints[lane] = values[lane];
    floats = __builtin_convertvector(ints, Floats);
  }
  return floats;
}

PER_SAMPLE Ints lane_numbers() {
  Ints lanes{};
  for (int lane = 0; lane < kWidth; ++lane) lanes[lane] = lane;
  return lanes;
}

PER_SAMPLE double sum_lanes(Floats x) {
  typedef float Quad __attribute__((vector_size(16)));
  Quad quads[kWidth / 4];
  __builtin_memcpy(quads, &x, sizeof x);
  for (int quad = 1; quad < kWidth / 4; ++quad) quads[0] += quads[quad];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Denormal weights count for nothing, and cost x86 a hundred cycles each.
struct [[maybe_unused]] FlushDenormals {
#if defined(__SSE2__)
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | _MM_FLUSH_ZERO_ON); }
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// Aligned, zeroed vectors. Not std::vector, whose code would be shared between instruction sets.
template <class Vector>
class Scratch {
 public:
  explicit Scratch(std::int64_t size) : vectors_(new Vector[size]()) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { delete[] vectors_; }
  Vector* data() const { return vectors_; }
  Vector& operator[](std::int64_t i) const { return vectors_[i]; }

 private:
  Vector* vectors_;
};

}  // namespace
