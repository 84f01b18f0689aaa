// labels[i] = 1 + argmin over k of |x_i - v_k|^2, for many channels. The first class wins a tie.
//
// Also compiled with LABEL, the labels' type.
#include "tile.cuh"

using Label = LABEL;

extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    tiled_label_samples(const Table* __restrict__ table, const Value* __restrict__ values,
                        Index count, Label* __restrict__ labels) {
  __shared__ Stage stage;
  for (Index start = Index{blockIdx.x} * kThreads; start < count; start += item_stride()) {
    const int samples = static_cast<int>(min(count - start, Index{kThreads}));
    const auto rule = nearest_in_tile(stage, *table, values + start * kChannels, samples, 1.0f);
    if (threadIdx.x < samples) labels[start + threadIdx.x] = static_cast<Label>(rule.index + 1.0f);
  }
}
