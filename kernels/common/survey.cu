// The sweeps that come before a fit.
//
//   Bounds: low_j = min(x_j) and high_j = max(x_j) for each channel j.
//   Hash sampling: row x goes to bucket hash(x) mod B, which keeps its count and its least rank.
//
// Compiled with VALUE and CHANNELS. Integer atomics give the same result in any order.
#include "gpu.cuh"
#include "rows.cuh"

namespace {

using Value = VALUE;
constexpr int kChannels = CHANNELS;
constexpr int kBuckets = HASH_BUCKETS;

// Integers that sort as the values do, with a NaN beyond the infinity of its sign.
template <class Number>
PER_SAMPLE int ordered(Number value) {
  return value;
}

template <>
[[maybe_unused]] PER_SAMPLE int ordered(float value) {
  const int bits = __float_as_int(value);
  return bits < 0 ? bits ^ 0x7fffffff : bits;
}

}  // namespace

// `bounds` is the channels' least keys and then their greatest, and starts at the other extremes.
extern "C" __global__ void find_bounds(const Value* __restrict__ values, Index count, int* bounds) {
  const Index stride = channel_stride(kChannels), end = count * kChannels;
  if (first_item() >= min(stride, end)) return;
  int low = ordered(values[first_item()]), high = low;
#pragma unroll 8
  for (Index item = first_item(); item < end; item += stride)
    widen(ordered(values[item]), low, high);
  // All threads end at these few addresses, and few of them have anything to add.
  int *least = bounds + first_item() % kChannels, *greatest = least + kChannels;
  if (low < __ldcg(least)) atomicMin(least, low);
  if (high > __ldcg(greatest)) atomicMax(greatest, high);
}

// Counts each bucket's rows, and finds its winner as rank << 32 | row. `counts` starts at zero and
// `winners` with all bits set.
extern "C" __global__ void hash_sample(const Value* __restrict__ values, Index count,
                                       unsigned* __restrict__ counts, Hash* winners) {
  __shared__ unsigned block_counts[kBuckets];
  for (int bucket = threadIdx.x; bucket < kBuckets; bucket += blockDim.x) block_counts[bucket] = 0;
  __syncthreads();
  for (Index item = first_item(); item < count; item += item_stride()) {
    const void* row = __builtin_assume_aligned(values + item * kChannels, sizeof(Value));
    const Hash hash = hash_row(row, kChannels * sizeof(Value));
    const unsigned bucket = hash % kBuckets;
    atomicAdd(&block_counts[bucket], 1u);
    // Few rows beat the winner so far, and a stale reading of it only costs an atomic.
    const Hash entry = Hash{hash_rank(hash)} << 32 | static_cast<Hash>(item);
    if (entry < __ldcg(&winners[bucket])) atomicMin(&winners[bucket], entry);
  }
  __syncthreads();
  for (int bucket = threadIdx.x; bucket < kBuckets; bucket += blockDim.x) {
    if (block_counts[bucket] != 0) atomicAdd(&counts[bucket], block_counts[bucket]);
  }
}
