// One update of spatial clustering, fused with its sums.
//
// Compiled with CLUSTERS, THREADS (a block's), and SHARED_COUNTS: the number of counts where they
// fit in shared memory, or else 0. Integer atomics give the same sums in any order.

// With many classes, the scores of several sites would not fit in registers.
constexpr int kWidth = CLUSTERS <= 16 ? 4 : 1;

#include "site_group.cuh"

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
  for (Index site = kWidth * first_item(); site < pass.sites; site += kWidth * item_stride()) {
    Floats scores[kClusters];
    const Outcome outcome = pass.at(site, kClusters, scores);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      if (!outcome.valid[lane]) continue;
      changed += outcome.changed[lane];
      dissent += outcome.dissent[lane];
      pass.count_site(site + lane, outcome.winner[lane], [&](Index slot) {
        if constexpr (kSharedCounts != 0) {
          atomicAdd(&block_counts[slot], 1u);
        } else {
          atomicAdd(&sums[slot], Sum{1});
        }
      });
    }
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
