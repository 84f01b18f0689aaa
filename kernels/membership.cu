// The fused pass for small shapes: memberships and sums never leave the multiprocessor.
//
// Also compiled with RULE and WEIGHTED. Each block writes one row of partial sums, for
// reduction.cu to add; the grid must be large enough to keep each thread's float32 run short.
#include <type_traits>

#include "sample_loop.cuh"

namespace {

using Rule = RULE<float>;

// A fuzzy sample pulls on every center, so the indices are constants and registers serve.
struct RegisterSums {
  float slots[kCenterSlots] = {};

  PER_SAMPLE float& at(int slot) { return slots[slot]; }
};

// A hard sample adds to one center, found at run time. A column a thread avoids bank conflicts.
struct SharedSums {
  float* column;

  PER_SAMPLE float& at(int slot) { return column[slot * kThreads]; }
};

template <class Sums>
PER_SAMPLE void pull_center(Sums& sums, int center, float pull, const Sample& sample) {
#pragma unroll
  for (int channel = 0; channel < kChannels; ++channel) {
    sums.at(center * kColumns + channel) += pull * sample.feature(channel);
  }
  sums.at(center * kColumns + kChannels) += pull;
}

// Returns the sample's part of the objective.
PER_SAMPLE float accumulate(RegisterSums& sums, const Sample& sample, float weight,
                            const Fuzziness& fuzziness) {
  Rule rule;
  float terms[kClusters];
  sample.visit_centers<Rule>([&](float distance, int center) {
    rule.observe(distance, center);
    terms[center] = distance;
  });
#pragma unroll
  for (int center = 0; center < kClusters; ++center) {
    terms[center] = rule.add(terms[center], fuzziness);
  }
  rule.finish(weight, fuzziness);
#pragma unroll
  for (int center = 0; center < kClusters; ++center) {
    pull_center(sums, center, rule.pull(terms[center], center), sample);
  }
  return rule.objective();
}

PER_SAMPLE float accumulate(SharedSums& sums, const Sample& sample, float weight,
                            const Fuzziness&) {
  const auto rule = sample.settle<HardRule<float>>(weight);
  pull_center(sums, static_cast<int>(rule.index), weight, sample);
  return rule.objective();
}

template <class Sums>
PER_SAMPLE void write_block_sums(Sums& sums, float objective, float (*warp_sums)[kSlots],
                                 double* partial) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const float sum = warp_sum(slot < kCenterSlots ? sums.at(slot) : objective);
    if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp][slot] = sum;
  }
  __syncthreads();
#pragma unroll 1
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) {
    double sum = 0.0;
    for (int warp = 0; warp < kThreads / kWarp; ++warp) sum += warp_sums[warp][slot];
    partial[slot] = sum;
  }
}

}  // namespace

// The table is passed by value: centers are then operands in constant memory, and cost no load.
extern "C" __global__ void __launch_bounds__(kThreads)
    membership_sums(const __grid_constant__ Table table, const Value* __restrict__ values,
                    const float* __restrict__ weights, Index count, double* __restrict__ partials) {
  __shared__ float warp_sums[kThreads / kWarp][kSlots];
  const auto run = [&](auto& sums) {
    float objective = 0.0f;
    visit_samples(table, values, count, [&](const Sample& sample, Index item) {
      const float weight = WEIGHTED ? group_aligned(weights)[item] : 1.0f;
      objective += accumulate(sums, sample, weight, table.fuzziness);
    });
    write_block_sums(sums, objective, warp_sums, partials + Index{blockIdx.x} * kSlots);
  };
  if constexpr (std::is_same_v<Rule, HardRule<float>>) {
    __shared__ float columns[kCenterSlots * kThreads];
    SharedSums sums{columns + threadIdx.x};
    for (int slot = 0; slot < kCenterSlots; ++slot) sums.at(slot) = 0.0f;
    run(sums);
  } else {
    RegisterSums sums;
    run(sums);
  }
}
