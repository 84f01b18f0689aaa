// memberships[i][k] = u_k(x_i), for every sample i and class k, as the rule defines u.
//
// A thread's memberships lie a row apart from its neighbour's, so written directly each would take
// a memory transaction. A block stages them in shared memory, and writes them in the array's order.
#include "sample.cuh"

namespace {

constexpr int kStagedCenters = kClusters < 4 * kCenterTile ? kClusters : 4 * kCenterTile;

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    map_memberships(const Table* __restrict__ table, const Value* __restrict__ values, Index count,
                    float* __restrict__ memberships) {
  // An odd length starts each row in another bank.
  __shared__ float staged[kThreads][kStagedCenters | 1];
  const int thread = threadIdx.x;

  for (Index start = Index{blockIdx.x} * kThreads; start < count; start += item_stride()) {
    // Threads past the end must reach the barriers too: they repeat the last sample.
    const int samples = static_cast<int>(min(count - start, Index{kThreads}));
    const Sample sample(values + (start + min(thread, samples - 1)) * kChannels, *table);
    const Rule rule = sample.apply<Rule>(1.0f);

    for (int first = 0; first < kClusters; first += kStagedCenters) {
      const int end = min(first + kStagedCenters, kClusters);
      for (int tile = first; tile < end; tile += kCenterTile) {
        sample.visit_tile<Rule>(tile, [&](float distance, int center, int) {
          staged[thread][center - first] = rule.membership(distance, table->constants);
        });
      }
      __syncthreads();
      float* corner = memberships + start * kClusters + first;
#pragma unroll
      for (int step = 0; step < kStagedCenters; ++step) {
        const unsigned place = step * kThreads + thread;
        const int row = place / kStagedCenters, column = place % kStagedCenters;
        if (row < samples && first + column < kClusters) {
          corner[row * kClusters + column] = staged[row][column];
        }
      }
      __syncthreads();
    }
  }
}
