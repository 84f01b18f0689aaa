// One mean-field step under a Potts prior, for both back ends. At site i, for each class k:
//
//   support_k = sum over neighbours n of weight_n u_k(n)
//   u_k(i) in proportion to 2^(strength * support_k - sum over channels j of cost[j][k][bin_j(i)])
#pragma once

#include "stencil.cuh"

namespace {

// What an update found at its sites. All of it is 0 at those that are not valid.
struct Outcome {
  Ints valid, winner, changed;
  Ints penalty;  // Potts: the neighbours' weighted membership of the other classes.
};

struct Update {
  Stencil stencil;
  Index sites;
  Index channels;
  Index bins;
  Index clusters;
  const Byte* valid;
  const Code* codes;
  const float* costs;  // Channels by clusters by bins, like the counts.
  const Byte* previous;
  Byte* memberships;
  Code* classes;
  float strength;

  // `scores` has room for every class. Their number is an argument so that it can be a constant.
  PER_SAMPLE Outcome at(Index site, int class_count, Floats* __restrict scores) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return Outcome();
    for (int k = 0; k < class_count; ++k) scores[k] = Floats{};
    for (Index j = 0; j < channels; ++j) {
      const Ints bin = load(codes + j * sites + site);
      const float* table = costs + j * class_count * bins;
      for (int k = 0; k < class_count; ++k) scores[k] -= look_up(table + k * bins, bin);
    }

    Floats best = Floats{} - 0x1p127f;
    Ints winner{}, winner_support{}, all_support{};
    UNROLLED
    for (int k = 0; k < class_count; ++k) {
      const Ints support = stencil.weighted_sum(previous + k * sites + site);
      scores[k] += to_floats(support) * strength;
      const auto better = scores[k] > best;
      best = choose(better, scores[k], best);
      winner = choose(better, Ints{} + k, winner);
      winner_support = choose(better, support, winner_support);
      all_support += support;
    }

    Floats total{};
    for (int k = 0; k < class_count; ++k) total += scores[k] = exp_2(scores[k] - best);
    const Floats unit = choose(inside, reciprocal(total) * float{kWholeMembership}, Floats{});
    for (int k = 0; k < class_count; ++k) {
      store(memberships + k * sites + site, to_ints(scores[k] * unit + 0.5f));
    }

    winner = choose(inside, winner, Ints{});
    const Ints changed = choose(winner != load(classes + site), Ints{} + 1, Ints{});
    store(classes + site, winner);
    const Ints penalty = choose(inside, all_support - winner_support, Ints{});
    return {load(valid + site), winner, changed, penalty};
  }

  // An update's sums are whole numbers, so they add up alike in any order: for each channel and
  // class the count of sites in each bin, then the changed sites, then the Potts penalty.
  PER_SAMPLE Index count_slots() const { return channels * clusters * bins; }

  template <class Count>
  PER_SAMPLE void count_site(Index site, int winner, Count count) const {
    for (Index j = 0; j < channels; ++j) {
      count((j * clusters + winner) * bins + codes[j * sites + site]);
    }
  }
};

}  // namespace
