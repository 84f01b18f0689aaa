// One mean-field step under a Potts prior, for both back ends. At site i, for each class k:
//
//   support_k = sum over neighbours n of weight_n u_k(n)
//   u_k(i) in proportion to 2^(strength * support_k - cost_unit * cost_k(i))
#pragma once

#include "stencil.cuh"

namespace {

struct Update {
  Stencil stencil;
  Index sites;
  Index clusters;
  const Byte* valid;
  const Byte* costs;
  const Byte* previous;
  Byte* memberships;
  Code* classes;
  float strength;
  float cost_unit;

  // `scores` has room for every class. Their number is an argument so that it can be a constant.
  PER_SAMPLE void at(Index site, int class_count, Floats* __restrict scores) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    Floats best = Floats{} - 0x1p127f;
    Ints winner{};
    UNROLLED
    for (int k = 0; k < class_count; ++k) {
      const Index place = k * sites + site;
      const Floats support = to_floats(stencil.weighted_sum(previous + place));
      scores[k] = support * strength - to_floats(load(costs + place)) * cost_unit;
      const auto better = scores[k] > best;
      best = choose(better, scores[k], best);
      winner = choose(better, Ints{} + k, winner);
    }

    Floats total{};
    for (int k = 0; k < class_count; ++k) total += scores[k] = exp_2(scores[k] - best);
    const Floats unit = choose(inside, reciprocal(total) * float{kWholeMembership}, Floats{});
    for (int k = 0; k < class_count; ++k) {
      store(memberships + k * sites + site, to_ints(scores[k] * unit + 0.5f));
    }
    store(classes + site, choose(inside, winner, Ints{}));
  }
};

}  // namespace
