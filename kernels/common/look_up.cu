// labels[i] = table[key of pixel i], for pixels of up to 24 bits.
//
// Compiled with VALUE (unsigned), CHANNELS and LABEL (the labels' type).
#include "gpu.cuh"
#include "rows.cuh"

extern "C" __global__ void look_up(const VALUE* __restrict__ pixels, Index count,
                                   const LABEL* __restrict__ table, LABEL* __restrict__ labels) {
#pragma unroll 4
  for (Index item = first_item(); item < count; item += item_stride()) {
    labels[item] = table[pixel_key<CHANNELS>(pixels + item * CHANNELS)];
  }
}
