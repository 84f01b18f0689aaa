// The passes that prepare an image for the mean-field update and finish it, for both back ends.
//
//   Spread:     feature = (value - offset) * scale
//   Despeckle:  x' = clamp(x, min of the neighbours, max of the neighbours)
//   Blur:       x' = (own_weight x + sum of weight_n x_n) / (own_weight + sum of weight_n)
//   Encode:     code = the bin of x
//   Collect:    label = numbers[class]
#pragma once

#include "../common/lane.cuh"
#include "stencil.cuh"

namespace {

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

// Finds the features' bins.
struct Encode {
  Index sites;
  Index channels;
  Index bins;  // A power of two.
  const Byte* valid;
  const float* features;
  const float* edges;  // Channels by bins: where each bin starts.
  Code* codes;

  PER_SAMPLE void at(Index site) const {
    const auto inside = load(valid + site) != 0;
    if (!any_lane(inside)) return;
    for (Index j = 0; j < channels; ++j) {
      const Floats value = load(features + j * sites + site);
      Ints bin{};
      for (int step = static_cast<int>(bins / 2); step > 0; step /= 2) {
        bin = value >= look_up(edges + j * bins, bin + step) ? bin + step : bin;
      }
      store(codes + j * sites + site, inside ? bin : Ints{});
    }
  }
};

}  // namespace
