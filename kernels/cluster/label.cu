// labels[i] = 1 + argmin over k of d_k(x_i), under the rule's metric. The first class wins a tie.
//
// Also compiled with LABEL, the labels' type.
#include "sample.cuh"

using Label = LABEL;

extern "C" __global__ void __launch_bounds__(kThreads, kMinBlocks)
    label_samples(const Table* __restrict__ table, const Value* __restrict__ values, Index count,
                  Label* __restrict__ labels) {
  visit_samples(*table, values, count, [&](const Sample& sample, Index item) {
    const float nearest = sample.apply<Nearest<float, Metric>>(1.0f).index;
    group_aligned(labels)[item] = static_cast<Label>(nearest + 1.0f);
  });
}
