// The per-sample maths of clustering, for both back ends.
//
// `Lane` is `float` under nvcc and a SIMD vector on the CPU. The including file first supplies
// PER_SAMPLE, and `lesser`, `reciprocal`, `log_2` and `exp_2` for its lane type.
//
// A rule turns one sample's squared distances into its pull, w * u^m, on each center:
//   1. `observe` every distance;
//   2. `add` every distance, keeping the term that it returns;
//   3. `finish` with the sample's weight;
//   4. read `pull` for each term, `membership` for each distance, and `objective`.
#pragma once

namespace {

struct Fuzziness {
  float m;
  float exponent;  // 1 / (m - 1)
  float gain;      // Pulls and the objective come out 2^gain too large, lest they underflow.
  float unused;
};

template <class Lane>
PER_SAMPLE Lane splat(float value) {
  return value - Lane{};
}

template <class Lane>
PER_SAMPLE Lane to_feature(Lane value, float offset, float scale) {
  return (value - offset) * scale;
}

// Expanding the square instead would cancel where a sample is near a center.
template <class Lane>
PER_SAMPLE Lane add_square(Lane sum, Lane feature, float center) {
  const Lane difference = feature - center;
  return sum + difference * difference;
}

// Packs 8- or 16-bit channels into a number that sorts as the pixel does.
template <int Channels, class Value>
PER_SAMPLE unsigned pixel_key(const Value* pixel) {
  unsigned key = pixel[0];
  for (int channel = 1; channel < Channels; ++channel) {
    key = key << 8 * sizeof(Value) | pixel[channel];
  }
  return key;
}

template <int Channels, class Value>
PER_SAMPLE void unpack_key(unsigned key, Value* pixel) {
  for (int channel = 0; channel < Channels; ++channel) {
    pixel[channel] = static_cast<Value>(key >> 8 * sizeof(Value) * (Channels - 1 - channel));
  }
}

// K-means and labelling: the nearest center takes all, and the first wins a tie.
template <class Lane>
struct HardRule {
  static constexpr float kLeastDistance = 0.0f;
  Lane nearest{}, index{}, weight{};

  PER_SAMPLE void observe(Lane distance, int center) {
    index = distance < nearest ? splat<Lane>(static_cast<float>(center)) : index;
    nearest = center == 0 ? distance : lesser(distance, nearest);
  }
  PER_SAMPLE Lane term(Lane, const Fuzziness&) const { return Lane{}; }
  PER_SAMPLE Lane add(Lane, const Fuzziness&) { return Lane{}; }
  PER_SAMPLE void finish(Lane sample_weight, const Fuzziness&) { weight = sample_weight; }
  PER_SAMPLE Lane pull(Lane, int center) const {
    return index == static_cast<float>(center) ? weight : Lane{};
  }
  PER_SAMPLE Lane objective() const { return weight * nearest; }
};

// Fuzzy c-means at m = 2, which needs no power.
template <class Lane>
struct QuadraticRule {
  // Keeps 1 / distance finite, and gives a sample on a center membership 1.
  static constexpr float kLeastDistance = 0x1p-100f;
  Lane total{}, inverse_total{}, weight{};

  PER_SAMPLE void observe(Lane, int) {}
  PER_SAMPLE Lane term(Lane distance, const Fuzziness&) const { return reciprocal(distance); }
  PER_SAMPLE Lane add(Lane distance, const Fuzziness& fuzziness) {
    const Lane closeness = term(distance, fuzziness);
    total += closeness;
    return closeness;
  }
  PER_SAMPLE void finish(Lane sample_weight, const Fuzziness&) {
    inverse_total = reciprocal(total);
    weight = sample_weight;
  }
  PER_SAMPLE Lane membership(Lane distance, const Fuzziness& fuzziness) const {
    return term(distance, fuzziness) * inverse_total;
  }
  PER_SAMPLE Lane pull(Lane closeness, int) const {
    const Lane u = closeness * inverse_total;
    return weight * u * u;
  }
  PER_SAMPLE Lane objective() const { return weight * inverse_total; }
};

// Fuzzy c-means at any m. Distances are taken relative to the least, so no power overflows.
template <class Lane>
struct PowerRule {
  static constexpr float kLeastDistance = 0.0f;
  // The nearest centers' shares, of 1 each, are kept apart, or they would swallow the small ones.
  Lane nearest{}, ones{}, total{}, normaliser{};

  PER_SAMPLE void observe(Lane distance, int center) {
    nearest = center == 0 ? distance : lesser(distance, nearest);
  }
  PER_SAMPLE Lane ratio(Lane distance) const {
    return distance > nearest ? nearest * reciprocal(distance) : splat<Lane>(1.0f);
  }
  PER_SAMPLE Lane closeness(Lane distance, const Fuzziness& fuzziness) const {
    return exp_2(log_2(ratio(distance)) * fuzziness.exponent);
  }
  // closeness^m, since m / (m - 1) is the exponent plus 1.
  PER_SAMPLE Lane term(Lane distance, const Fuzziness& fuzziness) const {
    return closeness(distance, fuzziness) * ratio(distance);
  }
  PER_SAMPLE Lane add(Lane distance, const Fuzziness& fuzziness) {
    const Lane share = closeness(distance, fuzziness);
    total += distance > nearest ? share : Lane{};
    ones += distance > nearest ? Lane{} : splat<Lane>(1.0f);
    return share * ratio(distance);
  }
  PER_SAMPLE void finish(Lane weight, const Fuzziness& fuzziness) {
    total += ones;
    normaliser = weight * exp_2(fuzziness.gain - log_2(total) * fuzziness.m);
  }
  PER_SAMPLE Lane membership(Lane distance, const Fuzziness& fuzziness) const {
    return closeness(distance, fuzziness) * reciprocal(total);
  }
  PER_SAMPLE Lane pull(Lane term, int) const { return term * normaliser; }
  PER_SAMPLE Lane objective() const { return nearest * total * normaliser; }
};

}  // namespace
