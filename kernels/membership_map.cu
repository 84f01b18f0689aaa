// Writes every membership of every sample, as samples by centers. Also compiled with RULE.
#include "sample.cuh"

extern "C" __global__ void __launch_bounds__(kThreads)
    map_memberships(const Table* __restrict__ table, const Value* __restrict__ values, Index count,
                    float* __restrict__ memberships) {
  using Rule = RULE<float>;
  for (Index item = first_item(); item < count; item += item_stride()) {
    const Sample sample(values + item * kChannels, *table);
    const Rule rule = sample.settle<Rule>(1.0f);
    sample.visit_centers<Rule>([&](float distance, int center) {
      memberships[item * kClusters + center] = rule.membership(distance, table->fuzziness);
    });
  }
}
