// The sweeps that come before a fit.
//
//   Bounds: low_j = min(x_j) and high_j = max(x_j) for each channel j.
//   Hash sampling: row x goes to bucket hash(x) mod B, which keeps its count and its least rank.
//   Counting: how often each distinct row occurs, if those are few.
//
// Compiled with VALUE and CHANNELS. Integer atomics give the same result in any order.
#include "gpu.cuh"
#include "rows.cuh"

namespace {

using Value = VALUE;
constexpr int kChannels = CHANNELS;
// So few buckets collide so often that each block counts them in shared memory first.
constexpr int kSharedBuckets = 8192;
constexpr unsigned kVacant = ~0u;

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

PER_SAMPLE Hash hash_of(const Value* values, Index row) {
  const void* start = __builtin_assume_aligned(values + row * kChannels, sizeof(Value));
  return hash_row(start, kChannels * sizeof(Value));
}

PER_SAMPLE bool are_equal(const Value* values, Index row, Index other) {
  for (int j = 0; j < kChannels; ++j) {
    if (ordered(values[row * kChannels + j]) != ordered(values[other * kChannels + j]))
      return false;
  }
  return true;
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

// Counts each bucket's rows, and finds its winner as rank << 32 | row. The buckets are a power of
// two. `counts` starts at zero and `winners` with all bits set.
extern "C" __global__ void hash_sample(const Value* __restrict__ values, Index count,
                                       unsigned* __restrict__ counts, Hash* winners, int buckets) {
  __shared__ unsigned block_counts[kSharedBuckets];
  const int shared = buckets <= kSharedBuckets ? buckets : 0;
  for (int bucket = threadIdx.x; bucket < shared; bucket += blockDim.x) block_counts[bucket] = 0;
  __syncthreads();
  Tally tally;
  const auto add = [&](unsigned bucket, unsigned rows) {
    shared != 0 ? atomicAdd(&block_counts[bucket], rows) : atomicAdd(&counts[bucket], rows);
  };
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Hash hash = hash_of(values, item);
    const unsigned bucket = hash & (buckets - 1);
    tally.count(bucket, add);
    // Few rows beat the winner so far, and a stale reading of it only costs an atomic.
    const Hash entry = Hash{hash_rank(hash)} << 32 | static_cast<Hash>(item);
    if (entry < __ldcg(&winners[bucket])) atomicMin(&winners[bucket], entry);
  }
  tally.end(add);
  __syncthreads();
  for (int bucket = threadIdx.x; bucket < shared; bucket += blockDim.x) {
    if (block_counts[bucket] != 0) atomicAdd(&counts[bucket], block_counts[bucket]);
  }
}

// Fills a hash table with a row of each kind and its count, and gives up once `found` exceeds the
// limit. The slots are a power of two above that. `rows` starts vacant, the rest at zero.
extern "C" __global__ void count_rows(const Value* __restrict__ values,
                                      const unsigned char* __restrict__ valid, Index count,
                                      unsigned* rows, unsigned* counts, unsigned* found, int slots,
                                      int limit) {
  Tally tally;
  const auto add = [&](unsigned slot, unsigned times) { atomicAdd(&counts[slot], times); };
  for (Index item = first_item(); item < count; item += item_stride()) {
    if (valid != nullptr && !valid[item]) continue;
    for (unsigned slot = hash_of(values, item);; ++slot) {
      slot &= slots - 1;
      unsigned row = __ldcg(&rows[slot]);
      if (row == kVacant && (row = atomicCAS(&rows[slot], kVacant, item)) == kVacant) {
        if (atomicAdd(found, 1u) >= limit) return;
        row = item;
      }
      if (are_equal(values, item, row)) {
        tally.count(slot, add);
        break;
      }
      if (__ldcg(found) > limit) return;
    }
  }
  tally.end(add);
}
