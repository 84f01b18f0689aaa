// Fuzzy c-means at any m. With d_k = |x - v_k|^2 and c_k = (min(d) / d_k)^(1 / (m - 1)):
//
//   u_k = c_k / sum_j c_j     weight_k = w u_k^m     objective = sum_k weight_k d_k
//
// Distances are taken relative to the least, so that no power overflows.
#pragma once

#include "../rule.cuh"

namespace {
namespace power {

// The constants: m, 1 / (m - 1), and a gain. Weights and the objective come out 2^gain too large,
// lest they underflow.
constexpr int kM = 0, kExponent = 1, kGain = 2;

template <class Lane>
struct Rule {
  using Metric = Euclidean;
  static constexpr bool kIsHard = false;
  static constexpr float kMinDistance = 0.0f;
  // The nearest centers' shares, of 1 each, are kept apart, or they would swallow the small ones.
  Lane nearest{}, ones{}, total{}, normaliser{};

  PER_SAMPLE void observe(Lane distance, int center) {
    nearest = center == 0 ? distance : lesser(distance, nearest);
  }
  PER_SAMPLE Lane ratio(Lane distance) const {
    return distance > nearest ? nearest * reciprocal(distance) : splat<Lane>(1.0f);
  }
  PER_SAMPLE Lane closeness(Lane distance, const Constants& constants) const {
    return exp_2(log_2(ratio(distance)) * constants.values[kExponent]);
  }
  // closeness^m, since m / (m - 1) is the exponent plus 1.
  PER_SAMPLE Lane term(Lane distance, const Constants& constants) const {
    return closeness(distance, constants) * ratio(distance);
  }
  PER_SAMPLE Lane add(Lane distance, const Constants& constants) {
    const Lane share = closeness(distance, constants);
    total += distance > nearest ? share : Lane{};
    ones += distance > nearest ? Lane{} : splat<Lane>(1.0f);
    return share * ratio(distance);
  }
  template <class Team>
  PER_SAMPLE void pool_observed() {
    nearest = Team::least(nearest);
  }
  template <class Team>
  PER_SAMPLE void pool_added() {
    total = Team::sum(total);
    ones = Team::sum(ones);
  }
  PER_SAMPLE void finish(Lane weight, const Constants& constants) {
    total += ones;
    normaliser = weight * exp_2(constants.values[kGain] - log_2(total) * constants.values[kM]);
  }
  PER_SAMPLE Lane membership(Lane distance, const Constants& constants) const {
    return closeness(distance, constants) * reciprocal(total);
  }
  PER_SAMPLE Lane class_weight(Lane term, int) const { return term * normaliser; }
  PER_SAMPLE Lane objective() const { return nearest * total * normaliser; }
};

}  // namespace power
}  // namespace
