// The E step of a Gaussian mixture. With the cost d_k = -ln(pi_k N(x | mean_k, covariance_k)):
//
//   u_k = exp(-d_k) / sum_j exp(-d_j)     weight_k = w u_k     objective = -w ln sum_j exp(-d_j)
//
// Costs are taken relative to the least, so that no exponential overflows.
#pragma once

#include "../rule.cuh"

namespace {

// d = b + |W e|^2 in nats, with e = x - mean. A class's parameters are its mean, the lower triangle
// W by rows, and b. Its sums are e, the lower triangle of e e^T by rows, and then 1, weighted.
struct Gaussian {
  static constexpr int kMaxChannels = 8;
  // Moments about the origin would lose a narrow class's spread to float32's rounding.
  static constexpr bool kIsCentered = true;

  static PER_SAMPLE constexpr int triangle(int rows) { return rows * (rows + 1) / 2; }
  static PER_SAMPLE constexpr int parameters(int channels) { return triangle(channels + 1); }
  static PER_SAMPLE constexpr int columns(int channels) { return triangle(channels + 1); }

  template <class Parameter>
  static PER_SAMPLE float base_distance(float, int channels, Parameter parameter) {
    return parameter(parameters(channels) - 1);
  }

  template <class Lane, class Feature, class Parameter>
  static PER_SAMPLE Lane add_channel(Lane distance, int channel, int channels, Feature feature,
                                     Parameter parameter) {
    const int row = channels + triangle(channel);
    Lane whitened = (feature(0) - parameter(0)) * parameter(row);
    UNROLL
    for (int j = 1; j < kMaxChannels; ++j) {
      if (j <= channel) whitened += (feature(j) - parameter(j)) * parameter(row + j);
    }
    return distance + whitened * whitened;
  }

  template <class Feature, class Parameter>
  static PER_SAMPLE auto statistic(int column, int channels, Feature feature, Parameter parameter) {
    if (column < channels) return feature(column) - parameter(column);
    int i = 0;
    UNROLL
    for (int row = 1; row < kMaxChannels; ++row) i += column - channels >= triangle(row);
    const int j = column - channels - triangle(i);
    return (feature(i) - parameter(i)) * (feature(j) - parameter(j));
  }
};

namespace gaussian {

constexpr float kBitsPerNat = 1.44269504089f;

template <class Lane>
struct Rule {
  using Metric = Gaussian;
  static constexpr bool kIsHard = false;
  static constexpr float kMinDistance = 0.0f;
  Lane nearest{}, total{}, normaliser{}, weight{};

  PER_SAMPLE void observe(Lane distance, int center) {
    nearest = center == 0 ? distance : lesser(distance, nearest);
  }
  // The comparison keeps a sample whose every cost overflows from giving NaN.
  PER_SAMPLE Lane term(Lane distance, const Constants&) const {
    return exp_2(distance > nearest ? (nearest - distance) * kBitsPerNat : Lane{});
  }
  PER_SAMPLE Lane add(Lane distance, const Constants& constants) {
    const Lane likelihood = term(distance, constants);
    total += likelihood;
    return likelihood;
  }
  template <class Team>
  PER_SAMPLE void pool_observed() {
    nearest = Team::least(nearest);
  }
  template <class Team>
  PER_SAMPLE void pool_added() {
    total = Team::sum(total);
  }
  PER_SAMPLE void finish(Lane sample_weight, const Constants&) {
    weight = sample_weight;
    normaliser = weight * reciprocal(total);
  }
  PER_SAMPLE Lane membership(Lane distance, const Constants& constants) const {
    return term(distance, constants) * reciprocal(total);
  }
  PER_SAMPLE Lane class_weight(Lane likelihood, int) const { return likelihood * normaliser; }
  PER_SAMPLE Lane objective() const {
    return weight * (nearest - log_2(total) * (1 / kBitsPerNat));
  }
};

}  // namespace gaussian
}  // namespace
