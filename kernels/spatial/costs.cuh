// The passes that give the mean-field update its data term, for both back ends. With d_k the
// negative log-likelihood of a site's features in class k, each writes one byte for each class:
//
//   cost_k = min(255, steps_per_nat * (d_k - min over classes j of d_j))
//
// Only a likeliest class costs 0. The cap makes any far value equally unlikely.
#pragma once

#include "../cluster/rules/gaussian.cuh"
#include "stencil.cuh"

namespace {

struct Costs {
  Index sites;
  Index channels;
  Index clusters;
  Index columns;  // Of `parameters`.
  const Byte* valid;
  const void* source;
  const float* parameters;
  Byte* costs;
  float steps_per_nat;

  // Each d_k is found twice, so that no array depends on the number of classes.
  template <class Surprise>
  PER_SAMPLE void write(Index site, Surprise surprise) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    Floats least = surprise(0);
    for (Index k = 1; k < clusters; ++k) least = lesser(surprise(k), least);
    for (Index k = 0; k < clusters; ++k) {
      const Floats steps = (surprise(k) - least) * steps_per_nat;
      // The comparison also catches the NaN of a value whose every d_k overflows.
      const Floats capped = steps < float{kMaxCost} ? steps + 0.999f : splat<Floats>(kMaxCost);
      store(costs + k * sites + site, inside ? to_ints(capped) : Ints{});
    }
  }

  // Returns a clustering metric's distance to class k, from planes of features.
  template <class Metric>
  PER_SAMPLE Floats distance(Index site, Index k) const {
    const float* features = static_cast<const float*>(source) + site;
    const auto feature = [&](int j) { return load(features + j * sites); };
    const auto parameter = [&](int i) { return parameters[k * columns + i]; };
    const int count = static_cast<int>(channels);
    Floats sum = splat<Floats>(Metric::base_distance(0.0f, count, parameter));
    for (int j = 0; j < count; ++j) sum = Metric::add_channel(sum, j, count, feature, parameter);
    return sum;
  }
};

// d_k = sum over channels j of parameters[j][k][bin_j], from planes of bins.
struct TableCosts : Costs {
  PER_SAMPLE void at(Index site) const {
    write(site, [&](Index k) {
      Floats sum{};
      for (Index j = 0; j < channels; ++j) {
        const Ints bin = load(static_cast<const Code*>(source) + j * sites + site);
        sum += look_up(parameters + (j * clusters + k) * columns, bin);
      }
      return sum;
    });
  }
};

// d_k = a |x - v|^2 + b, for a class whose parameters are its center v, a and b.
struct SphereCosts : Costs {
  PER_SAMPLE void at(Index site) const {
    write(site, [&](Index k) {
      const float* terms = parameters + k * columns + channels;
      return distance<Euclidean>(site, k) * terms[0] + terms[1];
    });
  }
};

// d_k is that of the Gaussian mixture's rule, with its parameters.
struct GaussianCosts : Costs {
  PER_SAMPLE void at(Index site) const {
    write(site, [&](Index k) { return distance<Gaussian>(site, k); });
  }
};

}  // namespace
