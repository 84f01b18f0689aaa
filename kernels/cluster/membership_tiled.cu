// The fused pass for shapes whose sums do not fit in registers. As in membership.cu,
//
//   sums[k][j] = sum over samples x of weight_k(x) statistic_j(x)
//
// A block takes a sample a thread. It stages their weights in a few classes, and a few of their
// statistics, in shared memory; each thread then adds up the products for one (k, j) pair.
// Statistics that depend on the class cannot be shared, so their features are staged instead.
// Also compiled with WEIGHTED. No block may be without samples.
#include "sample.cuh"

namespace {

constexpr int kStagedColumns = kColumns <= 4 ? 4 : kColumns <= 8 ? 8 : 16;
constexpr int kStagedCenters = kThreads / kStagedColumns;
static_assert(kStagedCenters % kCenterTile == 0);

// The padding starts each row in another bank.
struct alignas(16) Row {
  float samples[kThreads + 4];
};

// Returns the sum over the block's samples of weight times statistic(sample).
template <class Statistic>
PER_SAMPLE float dot(const Row& weights, Statistic statistic) {
  float sums[4] = {};
#pragma unroll 32
  for (int sample = 0; sample < kThreads; ++sample) {
    sums[sample % 4] += weights.samples[sample] * statistic(sample);
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

// Returns what a sample stages in a row, for the columns that start at `first_column`.
PER_SAMPLE float staged_value(const Sample& sample, int first_column, int row) {
  if constexpr (Metric::kIsCentered) {
    static_assert(!Metric::kIsCentered || kChannels <= kStagedColumns);
    return row < kChannels ? sample.feature(row) : 0.0f;
  } else {
    const auto features = [&](int channel) { return sample.read(channel); };
    const int column = first_column + row;
    return column < kColumns - 1
               ? Metric::statistic(column, kChannels, features, sample.parameters_of(0))
               : 1.0f;
  }
}

// Returns the block's sum for one column of a class, from the staged rows.
template <class Parameter>
PER_SAMPLE float column_sum(const Row& weights, const Row* rows, int column, Parameter parameters) {
  if constexpr (Metric::kIsCentered) {
    if (column == kColumns - 1) return dot(weights, [](int) { return 1.0f; });
    return dot(weights, [&](int sample) {
      const auto features = [&](int channel) { return rows[channel].samples[sample]; };
      return Metric::statistic(column, kChannels, features, parameters);
    });
  } else {
    return dot(weights, [&](int sample) { return rows[column % kStagedColumns].samples[sample]; });
  }
}

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, 2)
    tiled_membership_sums(const Table* __restrict__ table, const Value* __restrict__ values,
                          const float* __restrict__ weights, Index count,
                          double* __restrict__ partials) {
  __shared__ Row class_weights[kStagedCenters];
  __shared__ Row columns[kStagedColumns];
  __shared__ double warp_objectives[kThreads / kWarp];
  const int thread = threadIdx.x;
  const Index first_start = Index{blockIdx.x} * kThreads;
  double* partial = partials + Index{blockIdx.x} * kSlots;
  double objective = 0.0;

  for (Index start = first_start; start < count; start += item_stride()) {
    // Threads past the end must reach the barriers too: they take a sample with no weight.
    const bool real = start + thread < count;
    const Index item = real ? start + thread : start;
    const Sample sample(values + item * kChannels, *table);
    const Rule rule = sample.apply<Rule>(!real ? 0.0f : WEIGHTED ? weights[item] : 1.0f);
    objective += rule.objective();

    for (int first_center = 0; first_center < kClusters; first_center += kStagedCenters) {
      const int end = min(first_center + kStagedCenters, kClusters);
      for (int tile = first_center; tile < end; tile += kCenterTile) {
        sample.visit_tile<Rule>(tile, [&](float distance, int center, int) {
          const float weight = rule.class_weight(rule.term(distance, table->constants), center);
          class_weights[center - first_center].samples[thread] = weight;
        });
      }
      for (int first_column = 0; first_column < kColumns; first_column += kStagedColumns) {
#pragma unroll
        for (int row = 0; row < kStagedColumns; ++row) {
          columns[row].samples[thread] = staged_value(sample, first_column, row);
        }
        __syncthreads();
        const int center = first_center + thread / kStagedColumns;
        const int column = first_column + thread % kStagedColumns;
        if (center < kClusters && column < kColumns) {
          double& sum = partial[center * kColumns + column];
          sum = (start == first_start ? 0.0 : sum) +
                column_sum(class_weights[center - first_center], columns, column,
                           sample.parameters_of(center));
        }
        __syncthreads();
      }
    }
  }

  objective = warp_sum(objective);
  if (thread % kWarp == 0) warp_objectives[thread / kWarp] = objective;
  __syncthreads();
  if (thread == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) objective += warp_objectives[warp];
    partial[kClassSlots] = objective;
  }
}
