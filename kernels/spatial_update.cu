// One update of spatial clustering, fused with its sums.
//
// Compiled with CLUSTERS, THREADS (a block's), and SHARED_COUNTS: the number of counts where they
// fit in shared memory, or else 0. Integer atomics give the same sums in any order.
#include "site.cuh"

namespace {

using Sum = unsigned long long;

constexpr int kClusters = CLUSTERS;
constexpr int kSharedCounts = SHARED_COUNTS;

}  // namespace

// `sums` starts at zero.
extern "C" __global__ void __launch_bounds__(THREADS) update(Update pass, Sum* __restrict__ sums) {
  __shared__ unsigned block_counts[kSharedCounts + 1];
  for (int slot = threadIdx.x; slot < kSharedCounts; slot += THREADS) block_counts[slot] = 0;
  __syncthreads();

  Sum changed = 0, dissent = 0;
  for (Index site = first_item(); site < pass.sites; site += item_stride()) {
    float scores[kClusters];
    const Outcome outcome = pass.at(site, kClusters, scores);
    if (!outcome.valid) continue;
    changed += outcome.changed;
    dissent += outcome.dissent;
    pass.count_site(site, outcome.winner, [&](Index slot) {
      if constexpr (kSharedCounts != 0) {
        atomicAdd(&block_counts[slot], 1u);
      } else {
        atomicAdd(&sums[slot], Sum{1});
      }
    });
  }

  changed = warp_sum(changed);
  dissent = warp_sum(dissent);
  if (threadIdx.x % kWarp == 0) {
    atomicAdd(&sums[pass.count_slots()], changed);
    atomicAdd(&sums[pass.count_slots() + 1], dissent);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kSharedCounts; slot += THREADS) {
    if (block_counts[slot] != 0) atomicAdd(&sums[slot], Sum{block_counts[slot]});
  }
}
