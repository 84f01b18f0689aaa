// The passes as SIMD loops. Compiled once for each instruction set, whose name is ISA.
#include "passes.h"

#include "run.h"

#define EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < kGroup; ++v)

namespace {

// A group of vectors from a run, with its rule taken through every step.
template <template <class> class Rule, int FixedChannels>
struct Group {
  static constexpr bool kHard = std::is_same_v<Rule<Floats>, HardRule<Floats>>;

  const Run& run;
  const int first;
  Rule<Floats> rules[kGroup] = {};

  PER_SAMPLE Floats feature(int channel, int v) const { return run.row(channel)[first + v]; }

  // Leaves each center's terms in `terms`, or its distances if `KeepDistances`.
  template <bool KeepDistances = false>
  PER_SAMPLE void settle(const float* centers, int clusters, int channels,
                         const Fuzziness& fuzziness, Floats* __restrict terms) {
    if (FixedChannels != 0) channels = FixedChannels;
    run.prefetch_next(first);
    for (int center = 0; center < clusters; ++center) {
      Floats distances[kGroup];
      EACH_VECTOR distances[v] = splat<Floats>(Rule<Floats>::kLeastDistance);
      for (int channel = 0; channel < channels; ++channel) {
        const float position = centers[center * channels + channel];
        EACH_VECTOR distances[v] = add_square(distances[v], feature(channel, v), position);
      }
      EACH_VECTOR rules[v].observe(distances[v], center);
      if constexpr (!kHard) EACH_VECTOR terms[center * kGroup + v] = distances[v];
    }
    if constexpr (!kHard) {
      for (int center = 0; center < clusters; ++center) {
        EACH_VECTOR {
          const Floats term = rules[v].add(terms[center * kGroup + v], fuzziness);
          if (!KeepDistances) terms[center * kGroup + v] = term;
        }
      }
    }
    EACH_VECTOR rules[v].finish(feature(channels, v), fuzziness);
  }
};

// Adds each of a vector's samples to the row that its lane names: weighted features, then weight.
PER_SAMPLE void scatter(const Run& run, int vector, Ints rows, int channels,
                        double* __restrict sums) {
  for (int lane = 0, i = vector * kWidth; lane < kWidth; ++lane, ++i) {
    double* row = sums + Index{rows[lane]} * (channels + 1);
    const double weight = run.scalars(channels)[i];
    for (int j = 0; j < channels; ++j) row[j] += weight * run.scalars(j)[i];
    row[channels] += weight;
  }
}

Fuzziness fuzziness_of(const CenterSets& sets) { return {sets.m, sets.exponent, sets.gain, 0.0f}; }

template <template <class> class Rule, int FixedChannels>
void sum_run(const Run& run, const float* centers, int clusters, int channels,
             const Fuzziness fuzziness, Floats* __restrict terms, Floats* __restrict slots) {
  if (FixedChannels != 0) channels = FixedChannels;
  Floats objective{};
  for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
    Group<Rule, FixedChannels> group{run, first};
    group.settle(centers, clusters, channels, fuzziness, terms);
    EACH_VECTOR objective += group.rules[v].objective();
    for (int center = 0; center < clusters; ++center) {
      Floats pulls[kGroup];
      EACH_VECTOR pulls[v] = group.rules[v].pull(terms[center * kGroup + v], center);
      Floats* row = slots + center * (channels + 1);
      for (int channel = 0; channel < channels; ++channel) {
        Floats sum = row[channel];
        EACH_VECTOR sum += pulls[v] * group.feature(channel, v);
        row[channel] = sum;
      }
      // A float32 sum drops the last bits of weights just under 1, and always upwards, which
      // shifts the center. Adding 16 samples a step keeps narrow vectors as exact as the widest.
      for (int v = 0; v < kGroup; v += 16 / kWidth) {
        Floats step = pulls[v];
        for (int next = 1; next < 16 / kWidth; ++next) step += pulls[v + next];
        row[channels] += step;
      }
    }
  }
  slots[clusters * (channels + 1)] = objective;
}

// With many hard classes, adding each sample to its own class beats offering it to every class.
constexpr int kLeastScatteredClusters = 40;

template <int FixedChannels>
void scatter_run(const Run& run, const float* centers, int clusters, int channels,
                 double* __restrict sums) {
  if (FixedChannels != 0) channels = FixedChannels;
  Floats objective{};
  for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
    Group<HardRule, FixedChannels> group{run, first};
    group.settle(centers, clusters, channels, {}, nullptr);
    EACH_VECTOR {
      objective += group.rules[v].objective();
      const Ints nearest = __builtin_convertvector(group.rules[v].index, Ints);
      scatter(run, first + v, nearest, channels, sums);
    }
  }
  sums[clusters * (channels + 1)] += sum_lanes(objective);
}

template <template <class> class Rule>
void sum_with(const SampleSpan& samples, const CenterSets& sets, double* sums) {
  const int channels = samples.channels, clusters = sets.clusters;
  const Index slot_count = Index{clusters} * (channels + 1) + 1;
  const Scratch terms(clusters * kGroup), slots(slot_count);
  for (Run run(samples); run.advance();) {
    for (Index start = 0; start < sets.starts; ++start) {
      const float* centers = sets.centers + start * clusters * channels;
      if (sets.rule == RuleKind::kHard && clusters >= kLeastScatteredClusters) {
        with_channels(channels, [&](auto fixed) {
          scatter_run<fixed>(run, centers, clusters, channels, sums + start * slot_count);
        });
        continue;
      }
      with_channels(channels, [&](auto fixed) {
        sum_run<Rule, fixed>(run, centers, clusters, channels, fuzziness_of(sets), terms.data(),
                             slots.data());
      });
      for (Index slot = 0; slot < slot_count; ++slot) {
        sums[start * slot_count + slot] += sum_lanes(slots.data()[slot]);
        slots.data()[slot] = Floats{};
      }
    }
  }
}

void sums(const SampleSpan& samples, const CenterSets& sets, double* sums) {
  [[maybe_unused]] const FlushDenormals flush;
  switch (sets.rule) {
    case RuleKind::kHard:
      return sum_with<HardRule>(samples, sets, sums);
    case RuleKind::kQuadratic:
      return sum_with<QuadraticRule>(samples, sets, sums);
    case RuleKind::kPower:
      return sum_with<PowerRule>(samples, sets, sums);
  }
}

template <class Label, int FixedChannels>
void label_with(const SampleSpan& samples, const CenterSets& sets, Label* __restrict labels) {
  const int channels = samples.channels;
  for (Run run(samples); run.advance();) {
    for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
      Group<HardRule, FixedChannels> group{run, first};
      group.settle(sets.centers, sets.clusters, channels, {}, nullptr);
      // The group's first channel is spent, and takes its labels.
      EACH_VECTOR run.row(0)[first + v] = group.rules[v].index + 1.0f;
    }
    const float* found = run.scalars(0);
    Label* target = labels + run.start();
    for (int i = 0, size = run.size(); i < size; ++i) target[i] = static_cast<Label>(found[i]);
  }
}

void labels(const SampleSpan& samples, const CenterSets& sets, void* labels) {
  [[maybe_unused]] const FlushDenormals flush;
  with_channels(samples.channels, [&](auto fixed) {
    if (sets.clusters < 256) {
      label_with<std::uint8_t, fixed>(samples, sets, static_cast<std::uint8_t*>(labels));
    } else {
      label_with<std::uint16_t, fixed>(samples, sets, static_cast<std::uint16_t*>(labels));
    }
  });
}

// Calls use(run, first, memberships) for each group, with kGroup vectors for each center.
template <template <class> class Rule, class Use>
void visit_memberships(const SampleSpan& samples, const CenterSets& sets, Use use) {
  const Fuzziness fuzziness = fuzziness_of(sets);
  const Scratch scratch(sets.clusters * kGroup);
  Floats* table = scratch.data();
  for (Run run(samples); run.advance();) {
    for (int first = 0; first < run.vectors(); first += kGroup) {
      Group<Rule, 0> group{run, first};
      group.template settle<true>(sets.centers, sets.clusters, samples.channels, fuzziness, table);
      for (Floats* row = table; row < table + sets.clusters * kGroup; row += kGroup) {
        EACH_VECTOR row[v] = group.rules[v].membership(row[v], fuzziness);
      }
      use(run, first, table);
    }
  }
}

template <class Use>
void with_memberships(const SampleSpan& samples, const CenterSets& sets, Use use) {
  [[maybe_unused]] const FlushDenormals flush;
  if (sets.rule == RuleKind::kPower) return visit_memberships<PowerRule>(samples, sets, use);
  visit_memberships<QuadraticRule>(samples, sets, use);
}

void memberships(const SampleSpan& samples, const CenterSets& sets, float* memberships) {
  const int clusters = sets.clusters;
  with_memberships(samples, sets, [=](const Run& run, int first, const Floats* table) {
    const float* scalars = reinterpret_cast<const float*>(table);
    float* target = memberships + (run.start() + first * kWidth) * clusters;
    for (int i = 0; i < kGroupSamples && first * kWidth + i < run.size(); ++i) {
      for (int center = 0; center < clusters; ++center) {
        *target++ = scalars[center * kGroupSamples + i];
      }
    }
  });
}

void partition_sums(const SampleSpan& samples, const CenterSets& sets, double* sums) {
  with_memberships(samples, sets, [&](const Run& run, int first, const Floats* table) {
    Floats squares{}, entropy{};
    for (const Floats* row = table; row < table + sets.clusters * kGroup; row += kGroup) {
      EACH_VECTOR {
        const Floats weighted = run.row(samples.channels)[first + v] * row[v];
        squares += weighted * row[v];
        entropy -= row[v] > 0.0f ? weighted * log_2(row[v]) : Floats{};
      }
    }
    sums[0] += sum_lanes(squares);
    sums[1] += sum_lanes(entropy) * kLn2;
  });
}

PER_SAMPLE Floats clamp(Floats x, int most) {
  return lesser(x > 0.0f ? x : Floats{}, splat<Floats>(static_cast<float>(most)));
}

PER_SAMPLE Ints bin_of(Floats feature, float low, const Grid& grid) {
  Floats bin = to_feature(feature, low, grid.cells_per_unit);
  if (grid.tail != 0) {
    const Floats inside = clamp(bin, grid.even), beyond = bin - inside;
    const Floats octaves = log_2(1.0f + (beyond < 0.0f ? -beyond : beyond));
    bin = inside + (beyond < 0.0f ? -octaves : octaves) * grid.tail_cells_per_octave;
    bin += static_cast<float>(grid.tail);
  }
  return __builtin_convertvector(clamp(bin, grid.even + 2 * grid.tail - 1), Ints);
}

template <int FixedChannels>
void sum_cells(const SampleSpan& samples, const Grid& grid, double* __restrict sums) {
  const int channels = FixedChannels != 0 ? FixedChannels : samples.channels;
  const int bins = grid.even + 2 * grid.tail;
  for (Run run(samples); run.advance();) {
    for (int vector = 0; vector < run.vectors(); ++vector) {
      Ints cells{};
      for (int j = 0; j < channels; ++j) {
        cells = cells * bins + bin_of(run.row(j)[vector], grid.low[j], grid);
      }
      scatter(run, vector, cells, channels, sums);
    }
  }
}

void cell_sums(const SampleSpan& samples, const Grid& grid, double* sums) {
  with_channels(samples.channels, [&](auto fixed) { sum_cells<fixed>(samples, grid, sums); });
}

}  // namespace

#define JOIN(isa, name) isa##name
#define NAMED(isa, name) JOIN(isa, name)
const Passes NAMED(ISA, _passes){sums, labels, memberships, partition_sums, cell_sums};
