// What the rules of clustering share, for both back ends.
//
// A rule is rules/NAME.cuh, which defines NAME::Rule<Lane>. It turns one sample's distances to the
// classes into the sample's weight in each class, such as w u^m, by the steps of `apply_rule`.
// After those, a pass reads `class_weight` for each term and `objective`, or `membership` for each
// distance. The rule's `Metric` says what a distance is, and what is summed for each class.
#pragma once

#include "../common/lane.cuh"

namespace {

// What Python's `RuleKernel` passes to its rule.
struct Constants {
  float values[RULE_CONSTANTS];
};

// d = |x - v|^2 for a class whose parameters are its center v. Its sums are x, then 1, weighted.
// `feature(j)` gives the sample's channel j, and `parameter(i)` the class's parameter i.
struct Euclidean {
  // A metric that limits the channels is compiled for each count of them. 0 is no limit.
  static constexpr int kMaxChannels = 0;
  // Whether a statistic depends on the class's parameters.
  static constexpr bool kIsCentered = false;

  static PER_SAMPLE constexpr int parameters(int channels) { return channels; }
  static PER_SAMPLE constexpr int columns(int channels) { return channels + 1; }

  // A distance starts as this, and then `add_channel` is called for each channel.
  template <class Parameter>
  static PER_SAMPLE float base_distance(float min_distance, int /*channels*/, Parameter) {
    return min_distance;
  }

  template <class Lane, class Feature, class Parameter>
  static PER_SAMPLE Lane add_channel(Lane distance, int channel, int /*channels*/, Feature feature,
                                     Parameter parameter) {
    // Expanding the square instead would cancel where a sample is near a center.
    const Lane difference = feature(channel) - parameter(channel);
    return distance + difference * difference;
  }

  // What a sample adds, times its weight, to any column but the last, which sums the weights.
  template <class Feature, class Parameter>
  static PER_SAMPLE auto statistic(int column, int /*channels*/, Feature feature, Parameter) {
    return feature(column);
  }
};

// The class of least distance takes all the weight, and the first wins a tie. It gives the labels
// under every rule's metric.
template <class Lane, class AnyMetric>
struct Nearest {
  using Metric = AnyMetric;
  static constexpr bool kIsHard = true;
  static constexpr float kMinDistance = 0.0f;
  Lane nearest{}, index{}, weight{};

  PER_SAMPLE void observe(Lane distance, int center) {
    index = distance < nearest ? splat<Lane>(static_cast<float>(center)) : index;
    nearest = center == 0 ? distance : lesser(distance, nearest);
  }
  template <class Team>
  PER_SAMPLE void pool_observed() {
    const Lane own = nearest;
    nearest = Team::least(own);
    index = Team::is_first(own == nearest) && own == nearest ? index : -1.0f;
  }
  PER_SAMPLE Lane term(Lane, const Constants&) const { return Lane{}; }
  PER_SAMPLE void finish(Lane sample_weight, const Constants&) { weight = sample_weight; }
  PER_SAMPLE Lane class_weight(Lane, int center) const {
    return index == static_cast<float>(center) ? weight : Lane{};
  }
  PER_SAMPLE Lane objective() const { return weight * nearest; }
};

// What `apply_rule` leaves for each class. With nothing kept, the distances are found twice.
enum class Keep { kNothing, kDistances, kTerms };

struct Alone {
  static constexpr bool kPools = false;
};

// Takes the rules of `Count` lanes through their steps:
//   1. `observe` every distance;
//   2. unless the rule is hard, `add` every distance, which returns the class's `term`;
//   3. `finish` with the sample's weight.
// `distances(visit)` calls visit(distance, center, v) for each class and each lane v. `kept` is
// classes by `Count`.
//
// A `Team` of GPU threads can share one sample's classes. Each then numbers its own from 0, and
// after steps 1 and 2 the rule pools what they have found.
template <Keep What, int Count, class Team = Alone, class Rule, class Lane, class Distances>
PER_SAMPLE void apply_rule(Rule* __restrict rules, int clusters, Distances distances,
                           const Lane* weights, const Constants constants, Lane* kept = nullptr) {
  distances([&](Lane distance, int center, int v) {
    rules[v].observe(distance, center);
    if constexpr (What != Keep::kNothing && !Rule::kIsHard) kept[center * Count + v] = distance;
  });
  if constexpr (Team::kPools) rules->template pool_observed<Team>();
  if constexpr (!Rule::kIsHard && What == Keep::kNothing) {
    distances([&](Lane distance, int, int v) { rules[v].add(distance, constants); });
  } else if constexpr (!Rule::kIsHard) {
    GPU_UNROLL
    for (int center = 0; center < clusters; ++center) {
      EACH_VECTOR (Count) {
        const Lane term = rules[v].add(kept[center * Count + v], constants);
        if (What == Keep::kTerms) kept[center * Count + v] = term;
      }
    }
  }
  if constexpr (Team::kPools && !Rule::kIsHard) rules->template pool_added<Team>();
  EACH_VECTOR (Count) rules[v].finish(weights[v], constants);
}

}  // namespace
