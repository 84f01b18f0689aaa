// The distances from a block's tile of samples to the classes, for many channels.
//
// They are found as a matrix product is: a few channels of the samples and of a panel of centers
// are staged in shared memory, and each thread adds to a patch of distances in its registers. The
// terms are squared differences, in the order of `Sample`, so both give the very same distances.
// Also compiled with PANEL, the classes of a panel.
#pragma once

#include "sample.cuh"

namespace {

constexpr int kPanel = PANEL;
constexpr int kStagedChannels = 16;
// So many blocks a multiprocessor hide each other's loads. With more, a patch would spill.
constexpr int kResidentBlocks = 3;
// A thread's patch is two runs of samples by one class of each of the panel's tiles.
constexpr int kRun = 4, kPatchSamples = 2 * kRun, kClassGroups = kCenterTile;
constexpr int kPatchClasses = kPanel / kClassGroups;
static_assert(kPanel % kClassGroups == 0 && kPatchClasses <= kCenterTile && !kHasMatrix);

PER_SAMPLE int class_group() { return threadIdx.x % kClassGroups; }
PER_SAMPLE int sample_group() { return threadIdx.x / kClassGroups; }

// Neighbouring samples' values, which one instruction loads or stores.
struct alignas(16) Run {
  float values[kRun];
};

// A value for each sample of a tile. The padding starts each row in another bank.
struct alignas(16) Row {
  float values[kThreads + kRun];

  PER_SAMPLE float& operator[](int sample) { return values[sample]; }
  PER_SAMPLE Run& run(int number) { return reinterpret_cast<Run*>(values)[number]; }
};

// The shared memory of a block.
struct Stage {
  Row classes[kPanel];  // distances, and later whatever the kernel makes of them
  Row features[kStagedChannels];
  Tile centers[kStagedChannels][kClassGroups];
};

// A thread's share of a few channels, on its way from the card's memory to the stage.
class Slab {
 public:
  PER_SAMPLE Slab(const Table& table, const Value* rows, int samples, int first_center,
                  int first_channel) {
    const int channel = first_channel + threadIdx.x % kStagedChannels;
    const int read = min(channel, kChannels - 1);
    offset_ = table.offset[read];
    // Beyond the last channel, features and centers are all 0.
    scale_ = channel < kChannels ? table.scale[read] : 0.0f;
    const Value* corner = rows + part() * kRun * kChannels + read;
#pragma unroll
    for (int i = 0; i < kStagedChannels; ++i) {
      const int sample = i / kRun * kParts * kRun + i % kRun;
      values_[i] = sample < samples - part() * kRun ? corner[sample * kChannels] : Value{};
    }
    const int own = first_channel + sample_group();
    const Tile* tiles = table.parameters[min(own, kChannels - 1)] + first_center / kCenterTile;
#pragma unroll
    for (int k = 0; k < kPatchClasses; ++k) {
      const bool exists = own < kChannels && first_center + k * kCenterTile < kPaddedClusters;
      centers_.values[k] = exists ? tiles[k].values[class_group()] : 0.0f;
    }
  }

  PER_SAMPLE void store(Stage& stage) const {
#pragma unroll
    for (int run = 0; run < kStagedChannels / kRun; ++run) {
      Run features;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        features.values[i] = feature_of(values_[run * kRun + i], offset_, scale_);
      }
      stage.features[threadIdx.x % kStagedChannels].run(run * kParts + part()) = features;
    }
    stage.centers[sample_group()][class_group()] = centers_;
  }

 private:
  // So many threads share a channel.
  static constexpr int kParts = kThreads / kStagedChannels;
  static_assert(kThreads == kStagedChannels * kClassGroups);
  static PER_SAMPLE int part() { return threadIdx.x / kStagedChannels; }

  Value values_[kStagedChannels];
  float offset_, scale_;
  Tile centers_{};
};

// Leaves the distances to a panel's classes in `stage.classes`. The whole block must call it.
PER_SAMPLE void stage_distances(Stage& stage, const Table& table, const Value* rows, int samples,
                                int first_center, float min_distance) {
  constexpr int kSampleGroups = kThreads / kClassGroups;
  Run patch[kPatchClasses][2];
#pragma unroll
  for (int i = 0; i < kPatchClasses * kPatchSamples; ++i) {
    patch[i / kPatchSamples][i / kRun % 2].values[i % kRun] = min_distance;
  }

#pragma unroll 1
  for (int first = 0; first < kChannels; first += kStagedChannels) {
    const Slab slab(table, rows, samples, first_center, first);
    __syncthreads();
    slab.store(stage);
    __syncthreads();
    const int end = min(kStagedChannels, (kChannels + 3) / 4 * 4 - first);
#pragma unroll 4
    for (int j = 0; j < end; ++j) {
      const Tile centers = stage.centers[j][class_group()];
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const Run features = stage.features[j].run(half * kSampleGroups + sample_group());
#pragma unroll
        for (int i = 0; i < kPatchClasses * kRun; ++i) {
          float& distance = patch[i / kRun][half].values[i % kRun];
          distance = Metric::add_channel(
              distance, j, kChannels, [&](int) { return features.values[i % kRun]; },
              [&](int) { return centers.values[i / kRun]; });
        }
      }
    }
  }

#pragma unroll
  for (int i = 0; i < kPatchClasses * 2; ++i) {
    Row& row = stage.classes[i / 2 * kClassGroups + class_group()];
    row.run(i % 2 * kSampleGroups + sample_group()) = patch[i / 2][i % 2];
  }
  __syncthreads();
}

// Calls visit(distance, center, 0) for the thread's sample and every class. The whole block must
// call it; threads beyond the tile's `samples` get the distances of no sample.
template <class Visit>
PER_SAMPLE void visit_distances(Stage& stage, const Table& table, const Value* rows, int samples,
                                float min_distance, Visit visit) {
#pragma unroll 1
  for (int first = 0; first < kClusters; first += kPanel) {
    stage_distances(stage, table, rows, samples, first, min_distance);
    const int end = min(kPanel, kClusters - first);
#pragma unroll 8
    for (int k = 0; k < end; ++k) visit(stage.classes[k][threadIdx.x], first + k, 0);
  }
}

// Returns the rule of the nearest class, applied to the thread's sample of a tile.
PER_SAMPLE Nearest<float, Metric> nearest_in_tile(Stage& stage, const Table& table,
                                                  const Value* rows, int samples, float weight) {
  Nearest<float, Metric> rule;
  const auto all = [&](auto visit) {
    visit_distances(stage, table, rows, samples, rule.kMinDistance, visit);
  };
  apply_rule<Keep::kNothing, 1>(&rule, kClusters, all, &weight, table.constants);
  return rule;
}

}  // namespace
