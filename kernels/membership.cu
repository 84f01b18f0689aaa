// The fused pass for small shapes: memberships and sums never leave the multiprocessor.
//
// Also compiled with RULE and WEIGHTED. Each block writes one row of partial sums, for
// reduction.cu to add; the grid must be large enough to keep each thread's float32 run short.
#include <type_traits>

#include "sample.cuh"

namespace {

using Rule = RULE<float>;

// Four samples are a whole number of 16-byte loads in float32, whatever the channel count.
constexpr int kGroup = 4;
constexpr int kGroupBytes = kGroup * kChannels * sizeof(Value);
struct alignas(kGroupBytes % 16 == 0 ? 16 : kGroupBytes % 8 == 0 ? 8 : 4) ValueGroup {
  Value values[kGroup][kChannels];
};
struct alignas(16) WeightGroup {
  float weights[kGroup];
};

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
PER_SAMPLE float accumulate_all(Sums& sums, const Table& table, const Value* values,
                                const float* weights, Index count) {
  const auto* value_groups = reinterpret_cast<const ValueGroup*>(values);
  const auto* weight_groups = reinterpret_cast<const WeightGroup*>(weights);
  const Index groups = count / kGroup;
  float objective = 0.0f;

  // The next group is on its way while this one is worked on.
  ValueGroup next{};
  if (first_item() < groups) next = value_groups[first_item()];
  for (Index group = first_item(); group < groups; group += item_stride()) {
    const ValueGroup current = next;
    if (group + item_stride() < groups) next = value_groups[group + item_stride()];
    const WeightGroup weight = WEIGHTED ? weight_groups[group] : WeightGroup{{1, 1, 1, 1}};
#pragma unroll
    for (int member = 0; member < kGroup; ++member) {
      const Sample sample(current.values[member], table);
      objective += accumulate(sums, sample, weight.weights[member], table.fuzziness);
    }
  }

  if (const Index spare = groups * kGroup + first_item(); spare < count) {
    const Sample sample(values + spare * kChannels, table);
    objective += accumulate(sums, sample, WEIGHTED ? weights[spare] : 1.0f, table.fuzziness);
  }
  return objective;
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
    const float objective = accumulate_all(sums, table, values, weights, count);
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
