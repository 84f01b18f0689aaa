// The lane of the device being compiled for: one float on the GPU, a SIMD vector on the CPU.
//
// Maths that both back ends share is written for any lane. Each device gives it PER_SAMPLE,
// `Index`, `lesser`, `reciprocal`, `log_2` and `exp_2`.
#pragma once

#ifdef __CUDACC__
#include "gpu.cuh"
#else
#include "../cpu/lane.h"
#endif

namespace {

template <class Lane>
PER_SAMPLE Lane splat(float value) {
  return value - Lane{};
}

template <class Lane, class Constant>
PER_SAMPLE Lane to_feature(Lane value, Constant offset, Constant scale) {
  return (value - offset) * scale;
}

}  // namespace
