// The fused pass for many channels, as two matrix products. As in membership.cu,
//
//   sums[k][j] = sum over samples x of weight_k(x) statistic_j(x)
//
// A block takes a tile of samples. The first product, in tile.cuh, gives their distances, which a
// thread a sample turns into weights. The second multiplies those with the features.
//
// A block adds to its own row of partial sums, which starts at zero. Also compiled with WEIGHTED.
#include "product.cuh"
#include "tile.cuh"

namespace {

// One column of a tile's samples: a channel's features, or 1 for the column of the weights.
class Column {
 public:
  Column() = default;
  PER_SAMPLE Column(const Table& table, const Value* rows, int column) {
    const int channel = min(column, kChannels - 1);
    values_ = rows + channel;
    offset_ = table.offset[channel];
    scale_ = column < kChannels ? table.scale[channel] : 0.0f;
    constant_ = column < kChannels ? 0.0f : 1.0f;
  }

  PER_SAMPLE float operator[](int sample) const {
    return fmaf(static_cast<float>(values_[sample * kChannels]) - offset_, scale_, constant_);
  }

 private:
  const Value* values_;
  float offset_, scale_, constant_;
};

// Adds the products of a panel's weights, in `stage.classes`, with the tile's columns, of which a
// warp takes a few at a time.
[[maybe_unused]] PER_SAMPLE void add_products(Stage& stage, const Table& table, const Value* rows,
                                              int samples, int first_center, double* partial) {
  constexpr int kWarps = kThreads / kWarp, kDown = kPanel / kProductClasses;
  constexpr int kAcross = kColumns > kWarps * kProductColumns ? 2 : 1;
  constexpr int kWidth = kAcross * kProductColumns, kColumnsApart = kProductColumns / 2;
#pragma unroll 1
  for (int first = threadIdx.x / kWarp * kWidth; first < kColumns; first += kWarps * kWidth) {
    const int first_column = first + lane_group();
    Column columns[2 * kAcross];
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j)
      columns[j] = {table, rows, first_column + j * kColumnsApart};

    float sums[kDown][kAcross][4] = {};
#pragma unroll 1
    for (int start = 0; start < kThreads; start += kDepth) {
      Features features[kAcross];
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        features[j].load([&](int row, int i) {
          return start + i < samples ? columns[2 * j + row][start + i] : 0.0f;
        });
      }
#pragma unroll
      for (int k = 0; k < kDown; ++k) {
        Weights weights;
        weights.load(
            [&](int row, int i) { return stage.classes[k * kProductClasses + row][start + i]; });
#pragma unroll
        for (int j = 0; j < kAcross; ++j) add_product(sums[k][j], features[j], weights);
      }
    }

#pragma unroll
    for (int i = 0; i < kDown * kAcross * 4; ++i) {
      const int k = i / 4 / kAcross, j = i / 4 % kAcross;
      const int center = first_center + k * kProductClasses + 2 * place_in_group() + i % 2;
      const int column = first_column + (2 * j + i % 4 / 2) * kColumnsApart;
      if (center < kClusters && column < kColumns) {
        partial[center * kColumns + column] += sums[k][j][i % 4];
      }
      // Or the compiler would load all the partial sums at once, and spill.
      if (i % 16 == 15) __syncwarp();
    }
  }
}

// Adds a tile under a fuzzy rule, and returns the objective of the thread's sample. Where the
// classes are more than a panel, their distances wait in `spilled`.
template <class AnyRule>
PER_SAMPLE float add_fuzzy(Stage& stage, const Table& table, const Value* rows, int samples,
                           float weight, float* spilled, double* partial) {
  const auto distance_to = [&](int center) -> float& {
    return kClusters > kPanel ? spilled[center * kThreads] : stage.classes[center][threadIdx.x];
  };
  visit_distances(stage, table, rows, samples, AnyRule::kMinDistance,
                  [&](float distance, int center, int) { distance_to(center) = distance; });
  const auto all = [&](auto visit) {
#pragma unroll 8
    for (int center = 0; center < kClusters; ++center) visit(distance_to(center), center, 0);
  };
  AnyRule rule;
  apply_rule<Keep::kNothing, 1>(&rule, kClusters, all, &weight, table.constants);

#pragma unroll 1
  for (int first = 0; first < kClusters; first += kPanel) {
    const int end = min(kPanel, kClusters - first);
#pragma unroll 8
    for (int k = 0; k < end; ++k) {
      const float term = rule.term(distance_to(first + k), table.constants);
      stage.classes[k][threadIdx.x] = weight == 0.0f ? 0.0f : rule.class_weight(term, first + k);
    }
    __syncthreads();
    add_products(stage, table, rows, samples, first, partial);
    __syncthreads();
  }
  return rule.objective();
}

// Adds a tile under a hard rule, which needs no second product: a thread takes a column, and adds
// each sample's value to its one class.
PER_SAMPLE float add_hard(Stage& stage, const Table& table, const Value* rows, int samples,
                          float weight, double* partial) {
  const auto rule = nearest_in_tile(stage, table, rows, samples, weight);
  Row &labels = stage.features[0], &weights = stage.features[1];
  labels[threadIdx.x] = __int_as_float(static_cast<int>(rule.index));
  weights[threadIdx.x] = weight;
  __syncthreads();

  for (int column = threadIdx.x; column < kColumns; column += kThreads) {
    const Column features(table, rows, column);
    for (int first = 0; first < kClusters; first += kPanel) {
#pragma unroll
      for (int k = 0; k < kPanel; ++k) stage.classes[k][threadIdx.x] = 0.0f;
#pragma unroll 16
      for (int sample = 0; sample < samples; ++sample) {
        const unsigned k = __float_as_int(labels[sample]) - first;
        const float feature = features[sample];
        if (kClusters <= kPanel || k < kPanel) {
          stage.classes[k][threadIdx.x] += weights[sample] * feature;
        }
      }
#pragma unroll 16
      for (int k = 0; k < kPanel; ++k) {
        const float sum = stage.classes[k][threadIdx.x];
        if (sum != 0.0f) partial[(first + k) * kColumns + column] += sum;
      }
    }
  }
  return rule.objective();
}

}  // namespace

// `spilled` has a float for each class and each thread of the grid, if there are several panels.
extern "C" __global__ void __launch_bounds__(kThreads, kResidentBlocks)
    tiled_membership_sums(const Table* __restrict__ table, const Value* __restrict__ values,
                          const float* __restrict__ weights, Index count,
                          double* __restrict__ partials, float* __restrict__ spilled) {
  __shared__ Stage stage;
  __shared__ double warp_objectives[kThreads / kWarp];
  const int thread = threadIdx.x;
  double* partial = partials + Index{blockIdx.x} * kSlots;
  double objective = 0.0;

  for (Index start = Index{blockIdx.x} * kThreads; start < count; start += item_stride()) {
    const int samples = static_cast<int>(min(count - start, Index{kThreads}));
    const Value* rows = values + start * kChannels;
    // Threads past the end must reach the barriers too.
    const float weight = thread >= samples ? 0.0f : WEIGHTED ? weights[start + thread] : 1.0f;
    float own;
    if constexpr (Rule::kIsHard) {
      own = add_hard(stage, *table, rows, samples, weight, partial);
    } else {
      float* waiting = spilled + Index{blockIdx.x} * kClusters * kThreads + thread;
      own = add_fuzzy<Rule>(stage, *table, rows, samples, weight, waiting, partial);
    }
    if (thread < samples) objective += own;
  }

  objective = warp_sum(objective);
  if (thread % kWarp == 0) warp_objectives[thread / kWarp] = objective;
  __syncthreads();
  if (thread == 0) {
    for (int warp = 1; warp < kThreads / kWarp; ++warp) objective += warp_objectives[warp];
    partial[kClassSlots] = objective;
  }
}
