// For each cell of a grid in feature space: the sum of its samples' features, and their count.
//
// Compiled with VALUE and CHANNELS. The sums are in fixed point, since integer atomics give the
// same result in any order.
#include "gpu.cuh"
#include "grid.cuh"

namespace {

using Value = VALUE;
constexpr int kChannels = CHANNELS;
// A thread takes this many neighbours, which mostly share a cell, and so their atomics.
constexpr int kNeighbours = 16;

struct Grid {
  float offset[kChannels], scale[kChannels], low[kChannels];
  float cells_per_unit;
  int even, tail;
  float tail_cells_per_octave;
};

}  // namespace

// `sums` has a row for each cell, and starts at zero. A feature counts as `one` times itself.
extern "C" __global__ void sum_cells(const Value* __restrict__ values, Index count,
                                     unsigned long long* __restrict__ sums, float one,
                                     const Grid grid) {
  int run_cell = 0;
  Index run[kChannels + 1] = {};
  const auto end_run = [&] {
    if (run[kChannels] == 0) return;
#pragma unroll
    for (int j = 0; j <= kChannels; ++j) {
      atomicAdd(&sums[run_cell * (kChannels + 1) + j], static_cast<unsigned long long>(run[j]));
      run[j] = 0;
    }
  };
  for (Index first = first_item() * kNeighbours; first < count;
       first += item_stride() * kNeighbours) {
#pragma unroll 4
    for (Index item = first; item < min(first + kNeighbours, count); ++item) {
      float features[kChannels];
      int cell = 0;
#pragma unroll
      for (int j = 0; j < kChannels; ++j) {
        features[j] =
            to_feature<float>(values[item * kChannels + j], grid.offset[j], grid.scale[j]);
        const int place = static_cast<int>(place_in_grid(features[j], grid.low[j], grid));
        cell = cell * (grid.even + 2 * grid.tail) + place;
      }
      if (cell != run_cell) end_run();
      run_cell = cell;
#pragma unroll
      for (int j = 0; j < kChannels; ++j) run[j] += llrintf(features[j] * one);
      ++run[kChannels];
    }
  }
  end_run();
}
