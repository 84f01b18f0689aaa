// The per-site maths of spatial clustering, for both back ends.
//
// An image lies in flat planes, one for each channel or class, padded so that a neighbour is a
// fixed offset away. Padding and left-out pixels are not `valid`, and are 0 in every plane.
//
// A pass is a struct of arguments, mirrored in fcmseg/backends/spatial_passes.py, whose `at` works
// on the kWidth sites from `site`. It reads neighbours only from planes that it does not write, so
// sites can be taken in any order. The including file first supplies the lane: `Floats`, `Ints`,
// kWidth, `load`, `store`, `look_up`, `to_floats`, `to_ints` and `any_lane`.
#pragma once

namespace {

using Byte = unsigned char;
using Code = unsigned short;  // a bin or a class

constexpr int kMostPairs = 13;
constexpr float kWholeMembership = 255.0f;

// The neighbours, in pairs at plus and minus an offset.
struct Stencil {
  Index pairs;
  Index offsets[kMostPairs];
  Index weights[kMostPairs];

  template <class Visit>
  PER_SAMPLE void visit_pairs(Visit visit) const {
#ifdef __CUDACC__
#pragma unroll  // or the GPU would copy the arrays to local memory, to index them
#endif
    for (int pair = 0; pair < kMostPairs; ++pair) {
      if (pair >= pairs) break;
      visit(offsets[pair], static_cast<int>(weights[pair]));
    }
  }

  template <class Value>
  PER_SAMPLE auto weighted_sum(const Value* site) const {
    decltype(load(site)) sum{};
    using Weight = std::conditional_t<std::is_integral_v<Value>, int, float>;
    visit_pairs([&](Index offset, int weight) {
      sum += (load(site + offset) + load(site - offset)) * static_cast<Weight>(weight);
    });
    return sum;
  }
};

// Where the image's pixels lie in a plane.
struct Layout {
  Index sites;
  Index pitch;              // Sites in a row: a multiple of kWidth.
  Index width;              // Pixels in a row.
  const Index* row_starts;  // Each row's first pixel, or -1 for padding.

  // Calls visit(site, pixel) for those of the kWidth sites that hold a pixel.
  template <class Visit>
  PER_SAMPLE void visit_pixels(Index site, Visit visit) const {
    const Index row = site / pitch, column = site - row * pitch, start = row_starts[row];
    if (start < 0) return;
    const Index lanes = width - column < kWidth ? width - column : kWidth;
    for (Index lane = 0; lane < lanes; ++lane) visit(site + lane, start + column + lane);
  }
};

// Spreads pixels, channels last and in their own type, into planes of features.
struct Spread {
  Layout layout;
  const void* pixels;
  Index type;  // uint8, uint16, int16, float32
  Index channels;
  const Byte* mask;  // Null keeps every pixel.
  const float* offset;
  const float* scale;
  Byte* valid;
  float* features;

  template <class Value>
  PER_SAMPLE void spread(Index first) const {
    layout.visit_pixels(first, [&](Index site, Index pixel) {
      if (mask != nullptr && !mask[pixel]) return;
      valid[site] = 1;
      for (Index j = 0; j < channels; ++j) {
        const float value = static_cast<const Value*>(pixels)[pixel * channels + j];
        features[j * layout.sites + site] = to_feature(value, offset[j], scale[j]);
      }
    });
  }

  PER_SAMPLE void at(Index site) const {
    if (type == 0) spread<Byte>(site);
    if (type == 1) spread<unsigned short>(site);
    if (type == 2) spread<short>(site);
    if (type == 3) spread<float>(site);
  }
};

// Collects the plane of classes back into pixels, renumbered.
struct Collect {
  Layout layout;
  const Byte* valid;
  const Code* classes;
  const Code* numbers;
  Index label_bytes;
  void* labels;

  PER_SAMPLE void at(Index first) const {
    layout.visit_pixels(first, [&](Index site, Index pixel) {
      const Code label = valid[site] ? numbers[classes[site]] : 0;
      if (label_bytes == 1) {
        static_cast<Byte*>(labels)[pixel] = static_cast<Byte>(label);
      } else {
        static_cast<Code*>(labels)[pixel] = label;
      }
    });
  }
};

struct Filter {
  Stencil stencil;
  Index sites;
  Index channels;
  const Byte* valid;
  const float* source;
  float* target;
};

// Clamps a value to its neighbours' range, which removes lone impulses and keeps lines.
struct Despeckle : Filter {
  PER_SAMPLE void at(Index site) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    for (Index plane = 0; plane < channels * sites; plane += sites) {
      Floats low = splat<Floats>(0x1p127f), high = -low;
      const auto widen = [&](Index neighbour) {
        const auto present = load(valid + neighbour) != 0;
        const Floats value = load(source + plane + neighbour);
        low = present ? lesser(value, low) : low;
        high = present ? -lesser(-value, -high) : high;
      };
      stencil.visit_pairs([&](Index offset, int) {
        widen(site + offset);
        widen(site - offset);
      });
      const Floats own = load(source + plane + site);
      const Floats clamped = low > high ? own : own < low ? low : lesser(own, high);
      store(target + plane + site, inside ? clamped : Floats{});
    }
  }
};

// The weighted mean of a value and its valid neighbours.
struct Blur : Filter {
  float own_weight;

  PER_SAMPLE void at(Index site) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    const Floats total = to_floats(stencil.weighted_sum(valid + site)) + own_weight;
    const Floats share = inside ? reciprocal(total) : Floats{};
    for (Index place = site; place < channels * sites; place += sites) {
      const Floats own = load(source + place) * own_weight;
      store(target + place, (own + stencil.weighted_sum(source + place)) * share);
    }
  }
};

// Divides features by the gain field, if there is one, and finds their bins.
struct Encode {
  Index sites;
  Index pitch;
  Index channels;
  Index bins;  // A power of two.
  const Byte* valid;
  const float* features;
  const float* edges;  // Channels by bins: where each bin starts.
  // The gain's binary logarithm is a sum of `terms` products of a row's and a column's factor.
  Index terms;
  const float* row_factors;     // Rows by terms.
  const float* column_factors;  // Terms by pitch.
  const float* black;           // The features that no gain changes.
  Code* codes;

  PER_SAMPLE Floats inverse_gain(Index site) const {
    const Index row = site / pitch, column = site - row * pitch;
    Floats log_gain{};
    for (Index term = 0; term < terms; ++term) {
      log_gain += row_factors[row * terms + term] * load(column_factors + term * pitch + column);
    }
    return exp_2(-log_gain);
  }

  PER_SAMPLE void at(Index site) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    const Floats correction = terms != 0 ? inverse_gain(site) : Floats{};
    for (Index j = 0; j < channels; ++j) {
      Floats value = load(features + j * sites + site);
      if (terms != 0) value = (value - black[j]) * correction + black[j];
      Ints bin{};
      for (int step = static_cast<int>(bins / 2); step > 0; step /= 2) {
        bin = value >= look_up(edges + j * bins, bin + step) ? bin + step : bin;
      }
      store(codes + j * sites + site, inside ? bin : Ints{});
    }
  }
};

// What an update found at its sites. All of it is 0 at those that are not valid.
struct Outcome {
  Ints valid, winner, changed;
  Ints dissent;  // The neighbours' weighted membership of the other classes.
};

// One mean-field step: memberships in proportion to 2^(strength * support - cost), where the
// support is the neighbours' weighted membership and the cost is that of the site's bins.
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

    Floats best = splat<Floats>(-0x1p127f);
    Ints winner{}, winner_support{}, all_support{};
    for (int k = 0; k < class_count; ++k) {
      const Ints support = stencil.weighted_sum(previous + k * sites + site);
      scores[k] += to_floats(support) * strength;
      const auto better = scores[k] > best;
      best = better ? scores[k] : best;
      winner = better ? Ints{} + k : winner;
      winner_support = better ? support : winner_support;
      all_support += support;
    }

    Floats total{};
    for (int k = 0; k < class_count; ++k) total += scores[k] = exp_2(scores[k] - best);
    const Floats unit = inside ? reciprocal(total) * kWholeMembership : Floats{};
    for (int k = 0; k < class_count; ++k) {
      store(memberships + k * sites + site, to_ints(scores[k] * unit + 0.5f));
    }

    winner = inside ? winner : Ints{};
    const Ints changed = winner != load(classes + site) ? Ints{} + 1 : Ints{};
    store(classes + site, winner);
    return {load(valid + site), winner, changed, inside ? all_support - winner_support : Ints{}};
  }

  // An update's sums are whole numbers, so they add up alike in any order: for each channel and
  // class the count of sites in each bin, then the changed sites, then the dissent.
  PER_SAMPLE Index count_slots() const { return channels * clusters * bins; }

  template <class Count>
  PER_SAMPLE void count_site(Index site, int winner, Count count) const {
    for (Index j = 0; j < channels; ++j) {
      count((j * clusters + winner) * bins + codes[j * sites + site]);
    }
  }
};

}  // namespace
