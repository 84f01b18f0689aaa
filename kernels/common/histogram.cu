// counts[v] = the number of valid pixels whose value is v, for pixels of up to 24 bits.
//
// Compiled with VALUE (unsigned) and CHANNELS. Integer atomics give the same counts in any order.
#include "gpu.cuh"
#include "rows.cuh"

namespace {

using Value = VALUE;
using Count = unsigned long long;

constexpr unsigned kKeys = 1u << 8 * sizeof(Value) * CHANNELS;
// Few keys collide so often that each block counts them in shared memory first.
constexpr unsigned kSharedKeys = 256;
// A warp lists this many keys.
constexpr unsigned kStretch = KEY_STRETCH;

}  // namespace

// `counts` starts at zero. `valid` may be null.
extern "C" __global__ void count_keys(const Value* __restrict__ pixels,
                                      const unsigned char* __restrict__ valid, Index count,
                                      Count* __restrict__ counts) {
  __shared__ unsigned block_counts[kSharedKeys];
  if constexpr (kKeys == kSharedKeys) {
    for (unsigned key = threadIdx.x; key < kKeys; key += blockDim.x) block_counts[key] = 0;
    __syncthreads();
  }

  Tally tally;
  const auto add = [&](unsigned key, unsigned times) {
    if constexpr (kKeys == kSharedKeys) {
      atomicAdd(&block_counts[key], times);
    } else {
      atomicAdd(&counts[key], Count{times});
    }
  };
  for (Index item = first_item(); item < count; item += item_stride()) {
    if (valid != nullptr && !valid[item]) continue;
    tally.count(pixel_key<CHANNELS>(pixels + item * CHANNELS), add);
  }
  tally.end(add);

  if constexpr (kKeys == kSharedKeys) {
    __syncthreads();
    for (unsigned key = threadIdx.x; key < kKeys; key += blockDim.x) {
      if (block_counts[key] != 0) atomicAdd(&counts[key], Count{block_counts[key]});
    }
  }
}

// Lists the pixels that occur, ascending, in two launches. With no `pixels`, it writes how many
// each stretch of keys has to `places`; then, given where each starts, it writes them there.
extern "C" __global__ void list_keys(const Count* __restrict__ counts, unsigned* places,
                                     Value* __restrict__ pixels, double* __restrict__ totals) {
  const unsigned lane = threadIdx.x % kWarp;
  for (Index stretch = first_item() / kWarp; stretch < kKeys / kStretch;
       stretch += item_stride() / kWarp) {
    const unsigned first = stretch * kStretch + lane, end = (stretch + 1) * kStretch;
    unsigned place = pixels != nullptr ? places[stretch] : 0;
    // A photo leaves most stretches empty.
    Count any = 0;
    for (unsigned key = first; key < end; key += kWarp) any |= counts[key];
    const bool is_used = __any_sync(kAllLanes, any != 0);
    for (unsigned key = first; is_used && key < end; key += kWarp) {
      const Count count = counts[key];
      const unsigned present = __ballot_sync(kAllLanes, count != 0);
      if (pixels != nullptr && count != 0) {
        const unsigned own = place + __popc(present & ((1u << lane) - 1));
        unpack_key<CHANNELS>(key, pixels + own * CHANNELS);
        totals[own] = static_cast<double>(count);
      }
      place += __popc(present);
    }
    if (pixels == nullptr && lane == 0) places[stretch] = place;
  }
}
