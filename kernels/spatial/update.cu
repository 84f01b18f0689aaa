// One step of mean_field.cuh at every site, fused with its sums:
//
//   counts[j][k][b] = the number of sites of class k whose channel j is in bin b,
//
// the number of sites that changed class, and the Potts penalty. Compiled with CLUSTERS,
// GROUP_SITES, and SHARED_COUNTS: the number of counts where they fit in shared memory, or else 0.
// Integer atomics give the same sums in any order.
#include "../common/gpu.cuh"
#include "mean_field.cuh"

namespace {

using Sum = unsigned long long;

constexpr int kClusters = CLUSTERS;
constexpr int kSharedCounts = SHARED_COUNTS;

}  // namespace

// `sums` starts at zero.
extern "C" __global__ void __launch_bounds__(kThreads) update(Update pass, Sum* __restrict__ sums) {
  __shared__ unsigned block_counts[kSharedCounts + 1];
  for (int slot = threadIdx.x; slot < kSharedCounts; slot += kThreads) block_counts[slot] = 0;
  __syncthreads();

  Sum changed = 0, penalty = 0;
  for (Index site = kWidth * first_item(); site < pass.sites; site += kWidth * item_stride()) {
    Floats scores[kClusters];
    const Outcome outcome = pass.at(site, kClusters, scores);
#pragma unroll
    for (int lane = 0; lane < kWidth; ++lane) {
      if (!outcome.valid[lane]) continue;
      changed += outcome.changed[lane];
      penalty += outcome.penalty[lane];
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
  penalty = warp_sum(penalty);
  if (threadIdx.x % kWarp == 0) {
    atomicAdd(&sums[pass.count_slots()], changed);
    atomicAdd(&sums[pass.count_slots() + 1], penalty);
  }
  __syncthreads();
  for (int slot = threadIdx.x; slot < kSharedCounts; slot += kThreads) {
    if (block_counts[slot] != 0) atomicAdd(&sums[slot], Sum{block_counts[slot]});
  }
}
