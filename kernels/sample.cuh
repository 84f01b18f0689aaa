// One sample and its distances to the centers, for a shape that is fixed when compiling.
//
// The compiler is given VALUE (the pixels' type), CHANNELS, CLUSTERS and THREADS (a block's).
#pragma once

#include "lane.cuh"
// The lane's functions come first.
#include "maths.cuh"

namespace {

using Value = VALUE;
constexpr int kChannels = CHANNELS;
constexpr int kClusters = CLUSTERS;
constexpr int kThreads = THREADS;

// Distances are found for this many centers at once, so that a feature is read once for them.
constexpr int kCenterTile = 8;
constexpr int kPaddedClusters = (kClusters + kCenterTile - 1) / kCenterTile * kCenterTile;

struct alignas(16) CenterTile {
  float positions[kCenterTile];
};

// All that a pass needs besides the samples.
struct alignas(16) Table {
  Fuzziness fuzziness;
  CenterTile centers[kChannels][kPaddedClusters / kCenterTile];
  float offset[kChannels];
  float scale[kChannels];
};

// Keeps a few channels in registers, and reads many through the cache each time.
class Sample {
 public:
  PER_SAMPLE Sample(const Value* values, const Table& table) : values_(values), table_(table) {
    if constexpr (kHeld) {
#pragma unroll
      for (int channel = 0; channel < kChannels; ++channel) held_[channel] = read(channel);
    }
  }

  // `to_feature`, but never fused with what follows: every pass must find the very same distances.
  PER_SAMPLE float read(int channel) const {
    const float value = static_cast<float>(values_[channel]);
    return __fmul_rn(value - table_.offset[channel], table_.scale[channel]);
  }

  PER_SAMPLE float feature(int channel) const {
    if constexpr (kHeld) {
      return held_[channel];
    } else {
      return read(channel);
    }
  }

  // Calls visit(distance, center) for the tile of centers that starts at `first`.
  template <class Rule, class Visit>
  PER_SAMPLE void visit_tile(int first, Visit visit) const {
    float distances[kCenterTile];
#pragma unroll
    for (int k = 0; k < kCenterTile; ++k) distances[k] = Rule::kLeastDistance;
#pragma unroll kChannelUnroll
    for (int channel = 0; channel < kChannels; ++channel) {
      const float x = feature(channel);
      const CenterTile tile = table_.centers[channel][first / kCenterTile];
#pragma unroll
      for (int k = 0; k < kCenterTile; ++k) {
        distances[k] = add_square(distances[k], x, tile.positions[k]);
      }
    }
#pragma unroll
    for (int k = 0; k < kCenterTile; ++k) {
      if (first + k < kClusters) visit(distances[k], first + k);
    }
  }

  template <class Rule, class Visit>
  PER_SAMPLE void visit_centers(Visit visit) const {
#pragma unroll kTileUnroll
    for (int first = 0; first < kClusters; first += kCenterTile) visit_tile<Rule>(first, visit);
  }

  // Takes a rule through its steps without storing a distance, so that any shape fits.
  template <class Rule>
  PER_SAMPLE Rule settle(float weight) const {
    Rule rule;
    visit_centers<Rule>([&](float distance, int center) { rule.observe(distance, center); });
    visit_centers<Rule>([&](float distance, int) { rule.add(distance, table_.fuzziness); });
    rule.finish(weight, table_.fuzziness);
    return rule;
  }

 private:
  static constexpr bool kHeld = kChannels <= 48;
  static constexpr int kChannelUnroll = kHeld ? kChannels : 4;
  static constexpr int kTileUnroll = kClusters * kChannels <= 96 ? kPaddedClusters : 1;

  const Value* values_;
  const Table& table_;
  float held_[kHeld ? kChannels : 1];
};

// A pass's sums: for each center the pulled features and then the pull; last, the objective.
constexpr int kColumns = kChannels + 1;
constexpr int kCenterSlots = kClusters * kColumns;
constexpr int kSlots = kCenterSlots + 1;

}  // namespace
