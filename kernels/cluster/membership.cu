// The fused pass for small shapes. For each class k and column j of the rule:
//
//   sums[k][j] = sum over samples x of weight_k(x) statistic_j(x)
//
// and the objective. For fuzzy c-means these are sum(w u_k^m x) and sum(w u_k^m), whose ratio is
// the next center, with u_k = 1 / sum_j (|x - v_k| / |x - v_j|)^(2 / (m - 1)).
//
// Memberships and sums never leave the multiprocessor. Each block writes one row of partial sums,
// for reduction.cu to add; the grid must be large enough to keep each thread's float32 run short.
// Also compiled with WEIGHTED.
#include "sample.cuh"

namespace {

// A fuzzy sample adds to every class, so the indices are constants and registers serve.
struct RegisterSums {
  float slots[kClassSlots] = {};

  PER_SAMPLE float& at(int slot) { return slots[slot]; }
};

// A hard sample adds to one class, found at run time. A column a thread avoids bank conflicts.
struct SharedSums {
  float* column;

  PER_SAMPLE float& at(int slot) { return column[slot * kThreads]; }
};

template <class Sums>
PER_SAMPLE void add_to_class(Sums& sums, int center, float weight, const Sample& sample) {
  const auto features = [&](int channel) { return sample.feature(channel); };
  add_statistics(weight, features, sample.parameters_of(center),
                 [&](int column) -> float& { return sums.at(center * kColumns + column); });
}

// Adds a sample to the sums, and returns its part of the objective.
template <class AnyRule, class Sums>
PER_SAMPLE float accumulate(Sums& sums, const Sample& sample, float weight) {
  float terms[kClusters];
  const auto rule = sample.apply<AnyRule, Keep::kTerms>(weight, terms);
  if constexpr (AnyRule::kIsHard) {
    add_to_class(sums, static_cast<int>(rule.index), weight, sample);
  } else {
#pragma unroll
    for (int center = 0; center < kClusters; ++center) {
      add_to_class(sums, center, rule.class_weight(terms[center], center), sample);
    }
  }
  return rule.objective();
}

template <class Sums>
PER_SAMPLE void write_block_sums(Sums& sums, float objective, float (*warp_sums)[kSlots],
                                 double* partial) {
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) {
    const float sum = warp_sum(slot < kClassSlots ? sums.at(slot) : objective);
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
    membership_sums(const GRID_CONSTANT Table table, const Value* __restrict__ values,
                    const float* __restrict__ weights, Index count, double* __restrict__ partials) {
  __shared__ float warp_sums[kThreads / kWarp][kSlots];
  const auto run = [&](auto& sums) {
    float objective = 0.0f;
    visit_samples(table, values, count, [&](const Sample& sample, Index item) {
      const float weight = WEIGHTED ? group_aligned(weights)[item] : 1.0f;
      objective += accumulate<Rule>(sums, sample, weight);
    });
    write_block_sums(sums, objective, warp_sums, partials + Index{blockIdx.x} * kSlots);
  };
  if constexpr (Rule::kIsHard) {
    __shared__ float columns[kClassSlots * kThreads];
    SharedSums sums{columns + threadIdx.x};
    for (int slot = 0; slot < kClassSlots; ++slot) sums.at(slot) = 0.0f;
    run(sums);
  } else {
    RegisterSums sums;
    run(sums);
  }
}
