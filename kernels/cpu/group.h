// Applies a rule to a group of vectors from a run: the distances to every class, and its steps.
#pragma once

#include <utility>

#include "../cluster/rule.cuh"
#include "run.h"

namespace {

template <class Visit, int... Indices>
PER_SAMPLE void visit_each(Visit visit, std::integer_sequence<int, Indices...>) {
  (visit(Indices), ...);
}

// Calls visit(i) for each i below `count`, with no loop if the count is known when compiling.
template <int FixedCount, class Visit>
PER_SAMPLE void for_each_index(int count, Visit visit) {
  if constexpr (FixedCount != 0) {
    visit_each(visit, std::make_integer_sequence<int, FixedCount>{});
  } else {
    for (int i = 0; i < count; ++i) visit(i);
  }
}

// The classes whose distances grow together, in most of the registers, so that each feature is
// loaded once for them and no sum waits for its last term.
constexpr int kClassTile = kWidth == 4 ? 2 : kWidth == 8 ? 6 : 4;

PER_SAMPLE void prefetch(const char* byte) { __builtin_prefetch(byte, 0, 2); }

// The distances from the group at vector `first` to `Tile` classes. `at_channel(j)` is called on
// the way.
template <class Metric, int FixedChannels, int Tile, class AtChannel>
PER_SAMPLE void tile_distances(const Run& run, int first, const float* classes, int channels,
                               float min_distance, Floats (&distances)[Tile][kGroup],
                               AtChannel at_channel) {
  const auto parameters = [=](int k) {
    return [own = classes + k * Metric::parameters(channels)](int i) { return own[i]; };
  };
  UNROLL
  for (int k = 0; k < Tile; ++k) {
    const float base = Metric::base_distance(min_distance, channels, parameters(k));
    EACH_VECTOR (kGroup) distances[k][v] = splat<Floats>(base);
  }
  for_each_index<FixedChannels>(channels, [&](int j) __attribute__((always_inline)) {
    at_channel(j);
    UNROLL
    for (int k = 0; k < Tile; ++k) {
      EACH_VECTOR (kGroup) {
        const auto features = [&](int channel) { return run.column(channel)[first + v]; };
        distances[k][v] =
            Metric::add_channel(distances[k][v], j, channels, features, parameters(k));
      }
    }
  });
}

// Writes kGroup distances for each class, for any number of channels. It is kept out of its
// callers, whose own values would crowd the tile out of the registers.
template <class Metric>
__attribute__((noinline)) void find_distances(const Run& run, int first, const float* classes,
                                              int clusters, int channels, float min_distance,
                                              Floats* __restrict table) {
  // The next run is asked for bit by bit, or the requests would queue and stall the arithmetic.
  const Run::Ahead next = run.ahead(first);
  const char* ahead = next.bytes;
  const Index bytes = next.size;
  const int steps = clusters / kClassTile * channels;
  const int step = bytes < 64 * steps ? static_cast<int>(bytes) / steps : 64;
  for (Index byte = step * steps; byte < bytes; byte += 64) prefetch(ahead + byte);
  const auto write = [&](auto tile, auto at_channel) __attribute__((always_inline)) {
    constexpr int kTile = tile;
    for (; clusters >= kTile; clusters -= kTile, classes += kTile * Metric::parameters(channels)) {
      Floats distances[kTile][kGroup];
      tile_distances<Metric, 0>(run, first, classes, channels, min_distance, distances, at_channel);
      UNROLL
      for (int k = 0; k < kTile; ++k) {
        EACH_VECTOR (kGroup) *table++ = distances[k][v];
      }
    }
  };
  write(std::integral_constant<int, kClassTile>{}, [&](int) { prefetch(ahead += step); });
  if constexpr (kClassTile > 4) write(std::integral_constant<int, 4>{}, [](int) {});
  if constexpr (kClassTile > 2) write(std::integral_constant<int, 2>{}, [](int) {});
  write(std::integral_constant<int, 1>{}, [](int) {});
}

// A group of vectors from a run, with a rule applied to each.
template <class Rule, int FixedChannels>
struct Group {
  using Metric = typename Rule::Metric;

  const Run& run;
  const int first;
  Rule rules[kGroup] = {};

  PER_SAMPLE auto features(int v) const {
    return [this, v](int channel) { return run.column(channel)[first + v]; };
  }

  // `table` has room for kGroup vectors a class, and is left with what is to be kept.
  template <Keep What>
  PER_SAMPLE void apply(const float* classes, int clusters, int channels,
                        const Constants& constants, Floats* table) {
    if constexpr (FixedChannels == 0) {
      find_distances<Metric>(run, first, classes, clusters, channels, Rule::kMinDistance, table);
    } else {
      channels = FixedChannels;
      const auto [ahead, bytes] = run.ahead(first);
      for (Index byte = 0; byte < bytes; byte += 64) prefetch(ahead + byte);
    }
    const auto visit_distances = [&](auto visit) __attribute__((always_inline)) {
      for (int center = 0; center < clusters; ++center) {
        Floats distances[1][kGroup];
        if constexpr (FixedChannels == 0) {
          EACH_VECTOR (kGroup) distances[0][v] = table[center * kGroup + v];
        } else {
          tile_distances<Metric, FixedChannels>(
              run, first, classes + center * Metric::parameters(channels), channels,
              Rule::kMinDistance, distances, [](int) {});
        }
        EACH_VECTOR (kGroup) visit(distances[0][v], center, v);
      }
    };
    apply_rule<What, kGroup>(rules, clusters, visit_distances, run.column(channels) + first,
                             constants, table);
  }
};

}  // namespace
