// Labels each sample with its nearest center, counted from 1.
#include <type_traits>

#include "sample.cuh"

using Label = std::conditional_t<(kClusters < 256), unsigned char, unsigned short>;

extern "C" __global__ void __launch_bounds__(kThreads)
    label_samples(const Table* __restrict__ table, const Value* __restrict__ values, Index count,
                  Label* __restrict__ labels) {
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Sample sample(values + item * kChannels, *table);
    labels[item] = static_cast<Label>(sample.settle<HardRule<float>>(1.0f).index + 1.0f);
  }
}
