// totals[slot] = sum over blocks b of partials[b][slot].
//
// It is a second kernel, with no atomics, so that results repeat.
#include "gpu.cuh"

// A warp for each slot; `partials` is rows by slots.
extern "C" __global__ void add_partials(const double* __restrict__ partials, int rows, int slots,
                                        double* __restrict__ totals) {
  const Index slot = first_item() / kWarp;
  if (slot >= slots) return;
  double sum = 0.0;
#pragma unroll 8
  for (Index row = threadIdx.x % kWarp; row < rows; row += kWarp) {
    sum += partials[row * slots + slot];
  }
  sum = warp_sum(sum);
  if (threadIdx.x % kWarp == 0) totals[slot] = sum;
}
