// Fuzzy c-means at m = 2, which needs no power. With d_k = |x - v_k|^2:
//
//   u_k = (1 / d_k) / sum_j (1 / d_j)     weight_k = w u_k^2     objective = w / sum_j (1 / d_j)
#pragma once

#include "../rule.cuh"

namespace {
namespace quadratic {

template <class Lane>
struct Rule {
  using Metric = Euclidean;
  static constexpr bool kIsHard = false;
  // Keeps 1 / distance finite, and gives a sample on a center membership 1.
  static constexpr float kMinDistance = 0x1p-100f;
  Lane total{}, inverse_total{}, weight{};

  PER_SAMPLE void observe(Lane, int) {}
  PER_SAMPLE Lane term(Lane distance, const Constants&) const { return reciprocal(distance); }
  PER_SAMPLE Lane add(Lane distance, const Constants& constants) {
    const Lane closeness = term(distance, constants);
    total += closeness;
    return closeness;
  }
  template <class Team>
  PER_SAMPLE void pool_observed() {}
  template <class Team>
  PER_SAMPLE void pool_added() {
    total = Team::sum(total);
  }
  PER_SAMPLE void finish(Lane sample_weight, const Constants&) {
    inverse_total = reciprocal(total);
    weight = sample_weight;
  }
  PER_SAMPLE Lane membership(Lane distance, const Constants& constants) const {
    return term(distance, constants) * inverse_total;
  }
  PER_SAMPLE Lane class_weight(Lane closeness, int) const {
    const Lane u = closeness * inverse_total;
    return weight * u * u;
  }
  PER_SAMPLE Lane objective() const { return weight * inverse_total; }
};

}  // namespace quadratic
}  // namespace
