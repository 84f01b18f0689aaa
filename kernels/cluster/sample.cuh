// A thread's samples and their distances to the classes, for a shape that is fixed when compiling.
//
// Compiled with RULE (a header's name in rules/), VALUE (the pixels' type), CHANNELS, CLUSTERS, and
// the PARAMETERS and COLUMNS of a class as Python has them.
#pragma once

#include "../common/gpu.cuh"
#include "rule.cuh"

#define QUOTED(text) #text
#define EXPANDED(text) QUOTED(text)
// clang-format off
#include EXPANDED(rules/RULE.cuh)
// clang-format on

namespace {

using Value = VALUE;
using Rule = RULE::Rule<float>;
using Metric = Rule::Metric;
constexpr int kChannels = CHANNELS;
constexpr int kClusters = CLUSTERS;

// A pass's sums are each class's columns, and then the objective.
constexpr int kColumns = COLUMNS;
constexpr int kClassSlots = kClusters * kColumns;
constexpr int kSlots = kClassSlots + 1;

// Distances are found for this many classes at once, so that a feature is read once for them.
constexpr int kCenterTile = CENTER_TILE;
constexpr int kPaddedClusters = (kClusters + kCenterTile - 1) / kCenterTile * kCenterTile;
// Larger shapes would spill from registers if their tiles were unrolled.
constexpr int kTileUnroll = kClusters * kChannels <= 96 ? kPaddedClusters : 1;

// Whether a class has more parameters than a center. Told to expect few blocks, the compiler then
// does not spill them to make room for one more; 0 leaves it the choice.
constexpr bool kHasMatrix = PARAMETERS > kChannels;
constexpr int kMinBlocks = kHasMatrix ? 2 : 0;

// One parameter of a tile's classes.
struct alignas(16) Tile {
  float values[kCenterTile];
};

// All that a pass needs besides the samples.
struct alignas(16) Table {
  Constants constants;
  Tile parameters[PARAMETERS][kPaddedClusters / kCenterTile];
  float offset[kChannels];
  float scale[kChannels];

  PER_SAMPLE float parameter(int center, int i) const {
    return parameters[i][center / kCenterTile].values[center % kCenterTile];
  }
};

// `to_feature`, but never fused with what follows: every pass must find the very same distances.
PER_SAMPLE float feature_of(Value value, float offset, float scale) {
  return __fmul_rn(static_cast<float>(value) - offset, scale);
}

// Adds a sample's statistics, times its weight in a class, to that class's sum(column).
template <class Feature, class Parameter, class Sum>
PER_SAMPLE void add_statistics(float weight, Feature features, Parameter parameters, Sum sum) {
#pragma unroll
  for (int column = 0; column < kColumns - 1; ++column) {
    sum(column) += weight * Metric::statistic(column, kChannels, features, parameters);
  }
  sum(kColumns - 1) += weight;
}

// Keeps a few channels in registers, and reads many through the cache each time.
class Sample {
 public:
  PER_SAMPLE Sample(const Value* values, const Table& table) : values_(values), table_(table) {
    if constexpr (kHeld) {
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) held_[channel] = read(channel);
    }
  }

  PER_SAMPLE float feature(int channel) const {
    if constexpr (kHeld) {
      return held_[channel];
    } else {
      return read(channel);
    }
  }

  // Returns the function that gives a class's parameter i.
  PER_SAMPLE auto parameters_of(int center) const {
    return [this, center](int i) { return table_.parameter(center, i); };
  }

  // Calls visit(distance, center, 0) for the tile of classes that starts at `first`.
  template <class AnyRule, Keep What = Keep::kNothing, class Visit>
  PER_SAMPLE void visit_tile(int first, Visit visit) const {
    // A tile of classes with a matrix each would spill. What is kept needs constant indices,
    // though.
    if constexpr (kHasMatrix && What == Keep::kNothing) {
      visit_in_turn<AnyRule>(first, visit);
    } else {
      visit_together<AnyRule>(first, visit);
    }
  }

  // Returns a rule that has been applied to the sample. Keeping nothing lets any shape fit.
  template <class AnyRule, Keep What = Keep::kNothing>
  PER_SAMPLE AnyRule apply(float weight, float* kept = nullptr) const {
    static_assert(Metric::parameters(kChannels) == PARAMETERS);
    static_assert(Metric::columns(kChannels) == COLUMNS);
    static_assert(Metric::kMaxChannels == 0 || kChannels <= Metric::kMaxChannels);
    AnyRule rule;
    const auto all = [&](auto visit) {
#pragma unroll kTileUnroll
      for (int first = 0; first < kClusters; first += kCenterTile)
        visit_tile<AnyRule, What>(first, visit);
    };
    apply_rule<What, 1>(&rule, kClusters, all, &weight, table_.constants, kept);
    return rule;
  }

 private:
  static constexpr bool kHeld = kChannels <= 48;
  static constexpr int kChannelUnroll = kHeld ? kChannels : 4;

  PER_SAMPLE float read(int channel) const {
    return feature_of(values_[channel], table_.offset[channel], table_.scale[channel]);
  }

  template <class AnyRule, class Visit>
  PER_SAMPLE void visit_in_turn(int first, Visit visit) const {
    const auto features = [&](int channel) { return feature(channel); };
#pragma unroll 1
    for (int center = first; center < min(first + kCenterTile, kClusters); ++center) {
      const auto parameters = parameters_of(center);
      float distance = Metric::base_distance(AnyRule::kMinDistance, kChannels, parameters);
#pragma unroll
      for (int j = 0; j < kChannels; ++j) {
        distance = Metric::add_channel(distance, j, kChannels, features, parameters);
      }
      visit(distance, center, 0);
    }
  }

  template <class AnyRule, class Visit>
  PER_SAMPLE void visit_together(int first, Visit visit) const {
    const auto features = [&](int channel) { return feature(channel); };
    const auto parameters = [&](int k) {
      return [&, k](int i) {
        // Copied whole, so that the tile's classes share two wide loads.
        const Tile tile = table_.parameters[i][first / kCenterTile];
        return tile.values[k];
      };
    };
    float distances[kCenterTile];
#pragma unroll
    for (int k = 0; k < kCenterTile; ++k) {
      distances[k] = Metric::base_distance(AnyRule::kMinDistance, kChannels, parameters(k));
    }
#pragma unroll kChannelUnroll
    for (int j = 0; j < kChannels; ++j) {
#pragma unroll
      for (int k = 0; k < kCenterTile; ++k) {
        distances[k] = Metric::add_channel(distances[k], j, kChannels, features, parameters(k));
      }
    }
#pragma unroll
    for (int k = 0; k < kCenterTile; ++k) {
      if (first + k < kClusters) visit(distances[k], first + k, 0);
    }
  }

  const Value* values_;
  const Table& table_;
  float held_[kHeld ? kChannels : 1];
};

// A group is a whole number of 16-byte loads in float32, whatever the channel count.
constexpr int kGroup = SAMPLE_GROUP;
constexpr int kGroupBytes = kGroup * kChannels * sizeof(Value);
// Two groups of wider samples would spill from registers.
constexpr bool kGrouped = kChannels <= 8;

struct alignas(kGroupBytes % 16 == 0 ? 16 : kGroupBytes % 8 == 0 ? 8 : 4) ValueGroup {
  Value values[kGroup][kChannels];
};

// For an array with an entry a sample: lets the compiler read or write a group's entries as one.
template <class Entry>
PER_SAMPLE Entry* group_aligned(Entry* entries) {
  return static_cast<Entry*>(__builtin_assume_aligned(entries, kGroup * sizeof(Entry)));
}

// Calls visit(sample, item) for this thread's samples, with enough loads under way to keep the
// memory busy. `values` is aligned as a group is.
template <class Visit>
PER_SAMPLE void visit_samples(const Table& table, const Value* values, Index count, Visit visit) {
  const Index groups = kGrouped ? count / kGroup : 0;
  if constexpr (kGrouped) {
    // The next group is on its way while this one is worked on.
    const auto* value_groups = reinterpret_cast<const ValueGroup*>(values);
    ValueGroup next{};
    if (first_item() < groups) next = value_groups[first_item()];
    for (Index group = first_item(); group < groups; group += item_stride()) {
      const ValueGroup current = next;
      if (group + item_stride() < groups) next = value_groups[group + item_stride()];
#pragma unroll
      for (int member = 0; member < kGroup; ++member) {
        visit(Sample(current.values[member], table), group * kGroup + member);
      }
    }
  }
  for (Index item = groups * kGroup + first_item(); item < count; item += item_stride()) {
    visit(Sample(values + item * kChannels, table), item);
  }
}

}  // namespace
