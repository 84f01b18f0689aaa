// Labels each sample with its nearest center, counted from 1.
#include <type_traits>

#include "sample_loop.cuh"

using Label = std::conditional_t<(kClusters < 256), unsigned char, unsigned short>;

extern "C" __global__ void __launch_bounds__(kThreads)
    label_samples(const Table* __restrict__ table, const Value* __restrict__ values, Index count,
                  Label* __restrict__ labels) {
  visit_samples(*table, values, count, [&](const Sample& sample, Index item) {
    const float nearest = sample.settle<HardRule<float>>(1.0f).index;
    group_aligned(labels)[item] = static_cast<Label>(nearest + 1.0f);
  });
}
