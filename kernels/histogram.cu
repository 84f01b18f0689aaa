// Counts how often each pixel value occurs, for pixels of up to 24 bits.
//
// Compiled with VALUE (unsigned) and CHANNELS. Integer atomics give the same counts in any order.
#include "lane.cuh"
// The lane's functions come first.
#include "maths.cuh"

namespace {

using Value = VALUE;
using Count = unsigned long long;

constexpr unsigned kKeys = 1u << 8 * sizeof(Value) * CHANNELS;
// Few keys collide so often that each block counts them in shared memory first.
constexpr unsigned kSharedKeys = 256;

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

  // A run of one value costs one atomic, or a flat image would queue them all at one address.
  unsigned run_key = 0, run_length = 0;
  const auto end_run = [&] {
    if (run_length == 0) return;
    if constexpr (kKeys == kSharedKeys) {
      atomicAdd(&block_counts[run_key], run_length);
    } else {
      atomicAdd(&counts[run_key], Count{run_length});
    }
    run_length = 0;
  };
  for (Index item = first_item(); item < count; item += item_stride()) {
    if (valid != nullptr && !valid[item]) continue;
    const unsigned key = pixel_key<CHANNELS>(pixels + item * CHANNELS);
    if (key != run_key) end_run();
    run_key = key;
    ++run_length;
  }
  end_run();

  if constexpr (kKeys == kSharedKeys) {
    __syncthreads();
    for (unsigned key = threadIdx.x; key < kKeys; key += blockDim.x) {
      if (block_counts[key] != 0) atomicAdd(&counts[key], Count{block_counts[key]});
    }
  }
}

// Lists the keys that occur, in no set order, each as key << 40 | count. `found` starts at zero.
extern "C" __global__ void list_keys(const Count* __restrict__ counts, Count* __restrict__ entries,
                                     unsigned* __restrict__ found) {
  for (Index key = first_item(); key < kKeys; key += item_stride()) {
    if (counts[key] != 0)
      entries[atomicAdd(found, 1u)] = static_cast<Count>(key) << 40 | counts[key];
  }
}
