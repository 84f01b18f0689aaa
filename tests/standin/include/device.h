// CUDA C++ for the host compiler: what NVRTC gives every .cu file without being asked.
#pragma once

#include <math.h>
#include <string.h>

#include <type_traits>
#include <utility>

#include "standin.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __launch_bounds__(...)
#define __forceinline__ inline __attribute__((always_inline))
#define __align__(bytes) __attribute__((aligned(bytes)))

// All fibers of a block run on one host thread, so they share its thread-local variables. The
// loader keeps a module's in one piece, those in templates too, which the driver poisons.
#define __shared__ thread_local

constexpr int warpSize = standin::warp_size;

// Vector types, aligned as on a GPU so that a misaligned load is caught.

#define STANDIN_VECTORS(name, T)                                                \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                            \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                    \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

STANDIN_VECTORS(uchar, unsigned char)
STANDIN_VECTORS(ushort, unsigned short)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(double, double)

// Arithmetic. The fast intrinsics keep their formulas, and so their range, but not their rounding.

#define __expf(x) expf(x)
#define __logf(x) logf(x)
#define __log2f(x) log2f(x)
#define __powf(x, y) exp2f((y) * log2f(x))

inline float __fdividef(float x, float y) { return x * (1.0f / y); }
inline float __fmul_rn(float x, float y) { return x * y; }
inline float __frcp_rn(float x) { return 1.0f / x; }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline float __int_as_float(int x) { return __builtin_bit_cast(float, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }

// As on a GPU, a NaN loses to a number.
template <class A, class B>
constexpr std::common_type_t<A, B> min(A a, B b) {
  return b < a || a != a ? b : a;
}

template <class A, class B>
constexpr std::common_type_t<A, B> max(A a, B b) {
  return b > a || a != a ? b : a;
}

// Memory.

template <class T>
T __ldg(const T* address) {
  return *address;
}

// A load that is meant to race with atomics.
template <class T>
__attribute__((no_sanitize("thread"), noinline)) T __ldcg(const T* address) {
  return *address;
}

// Fibers are never interrupted, so a plain update is atomic.
#define STANDIN_ATOMIC(name, updated)                                                             \
  template <class T>                                                                              \
  __attribute__((no_sanitize("thread"), noinline)) T name(T* address, std::common_type_t<T> by) { \
    static_assert(std::is_integral_v<T>, "floating-point atomics give sums that do not repeat");  \
    standin::note_atomic(address, sizeof(T));                                                     \
    const T old = *address;                                                                       \
    *address = updated;                                                                           \
    return old;                                                                                   \
  }

STANDIN_ATOMIC(atomicAdd, old + by)
STANDIN_ATOMIC(atomicMin, min(old, by))
STANDIN_ATOMIC(atomicMax, max(old, by))

__attribute__((no_sanitize("thread"), noinline)) inline unsigned atomicCAS(unsigned* address,
                                                                           unsigned expected,
                                                                           unsigned value) {
  standin::note_atomic(address, sizeof(unsigned));
  const unsigned old = *address;
  if (old == expected) *address = value;
  return old;
}

// Barriers and warp collectives.

namespace standin {

template <class T>
Exchange exchange(Collective collective, unsigned mask, T value) {
  static_assert(sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof(T));
  return sync_warp(collective, mask, bits);
}

// A lane that took no part gives poison.
template <class T>
T shuffle(unsigned mask, T value, unsigned source) {
  const Exchange met = exchange(Collective::shuffle, mask, value);
  const uint64_t bits = met.lanes >> source & 1 ? met.values[source] : ~uint64_t{0};
  __builtin_memcpy(&value, &bits, sizeof(T));
  return value;
}

inline unsigned lanes_holding(Exchange met, uint64_t value) {
  unsigned found = 0;
  for (unsigned other = 0; other < warp_size; ++other) {
    found |= unsigned{met.values[other] == value} << other;
  }
  return found & met.lanes;
}

}  // namespace standin

inline void __syncthreads() { standin::sync_block(); }
inline void __syncwarp(unsigned mask = ~0u) {
  standin::sync_warp(standin::Collective::sync, mask, 0);
}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize) {
  return standin::shuffle(mask, value, (standin::lane & -width) + (source & (width - 1)));
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, unsigned step, int width = warpSize) {
  const unsigned lane = standin::lane;
  return standin::shuffle(mask, value, lane % width + step < unsigned(width) ? lane + step : lane);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned step, int width = warpSize) {
  const unsigned lane = standin::lane;
  return standin::shuffle(mask, value, lane % width >= step ? lane - step : lane);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize) {
  const unsigned lane = standin::lane, other = lane ^ flip;
  return standin::shuffle(mask, value, other / width <= lane / width ? other : lane);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return standin::lanes_holding(standin::exchange(standin::Collective::vote, mask, vote != 0), 1);
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return __ballot_sync(mask, !vote) == 0; }

template <class T>
unsigned __match_any_sync(unsigned mask, T value) {
  const standin::Exchange met = standin::exchange(standin::Collective::match, mask, value);
  return standin::lanes_holding(met, met.values[standin::lane]);
}

// The tensor cores' mma.m16n8k8 on TF32, which is the kernels' one line of assembly. The macro
// takes its operands by the names that the PTX manual gives them.

namespace standin {

inline void multiply_add(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  float left[16][8], right[8][8];
  for (int i = 0; i < 6; ++i) {
    const Exchange met = exchange(Collective::shuffle, ~0u, i < 4 ? a[i] : b[i - 4]);
    for (unsigned other = 0; other < warp_size; ++other) {
      const unsigned group = other / 4, place = other % 4;
      float& entry =
          i < 4 ? left[group + i % 2 * 8][place + i / 2 * 4] : right[place + i % 2 * 4][group];
      entry = __uint_as_float(met.values[other] & 0xffffe000);
    }
  }
  for (int i = 0; i < 4; ++i) {
    double sum = d[i];
    for (int k = 0; k < 8; ++k)
      sum += double{left[lane / 4 + i / 2 * 8][k]} * right[k][lane % 4 * 2 + i % 2];
    d[i] = static_cast<float>(sum);
  }
}

}  // namespace standin

#define asm(...) standin::multiply_add(d, a, b)

// compiler.py ends each module with one describe() for each kernel.

namespace standin {

template <auto kernel, class... Arguments, size_t... position>
void call(void* const* arguments, std::index_sequence<position...>) {
  kernel(*static_cast<Arguments*>(arguments[position])...);
}

__attribute__((no_sanitize("thread"))) static inline void touch_shared_memory() {
  [[maybe_unused]] static thread_local volatile char anchor;
  anchor = 0;
}

template <class... Arguments>
constexpr Parameter parameters[sizeof...(Arguments) + 1] = {
    {sizeof(Arguments), alignof(Arguments), std::is_pointer_v<Arguments>}...};

template <auto kernel, class... Arguments>
constexpr Kernel describe(void (*)(Arguments...), const char* name, bool flushes_subnormals,
                          unsigned launch_bound = max_block_size, unsigned /*min_blocks*/ = 0) {
  return {name,
          [](void* const* arguments) {
            call<kernel, Arguments...>(arguments, std::index_sequence_for<Arguments...>{});
          },
          parameters<Arguments...>,
          sizeof...(Arguments),
          launch_bound,
          flushes_subnormals,
          touch_shared_memory};
}

}  // namespace standin
