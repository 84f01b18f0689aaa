// The clustering passes as SIMD loops, for every rule:
//
//   sums[k][j] = sum over samples x of weight_k(x) statistic_j(x)
//   labels[i] = 1 + argmin over k of d_k(x_i)
//   memberships[i][k] = u_k(x_i)
//
// Compiled once for each instruction set, whose name is ISA.
#include "passes.h"

#include <cstdint>
#include <type_traits>

#include "../common/grid.cuh"
#include "group.h"
#include "row_sums.h"
#include "rules.h"  // CMake lists the headers of cluster/rules/ in it.

namespace {

// As `with_channels`, but n is always a constant for a metric that limits the channels.
template <class Metric, int Count = Metric::kMaxChannels, class Work>
void with_channels_of(int channels, Work work) {
  if constexpr (Count == 0) {
    with_channels(channels, work);
  } else if (channels == Count) {
    work(std::integral_constant<int, Count>{});
  } else if constexpr (Count > 1) {
    with_channels_of<Metric, Count - 1>(channels, work);
  }
}

// Adds each of a vector's samples to the row of sums that its lane names.
template <class Metric>
PER_SAMPLE void scatter(const Run& run, int vector, Ints rows, int channels,
                        double* __restrict sums) {
  static_assert(!Metric::kIsCentered);
  const int last = Metric::columns(channels) - 1;
  for (int lane = 0, i = vector * kWidth; lane < kWidth; ++lane, ++i) {
    double* row = sums + Index{rows[lane]} * (last + 1);
    const double weight = run.scalars(channels)[i];
    const auto features = [&](int channel) { return run.scalars(channel)[i]; };
    for (int j = 0; j < last; ++j) row[j] += weight * Metric::statistic(j, channels, features, 0);
    row[last] += weight;
  }
}

Constants constants_of(const Classes& classes) {
  Constants constants;
  __builtin_memcpy(constants.values, classes.constants, sizeof constants);
  return constants;
}

// Writes the labels of a run whose first column is spent, and holds each sample's class from 0.
void write_labels(const Run& run, Labels labels) {
  const auto write = [found = run.scalars(0), size = run.size()](auto* __restrict target) {
    for (int i = 0; i < size; ++i) target[i] = static_cast<int>(found[i]) + 1;
  };
  if (labels.bytes == 1) {
    write(static_cast<std::uint8_t*>(labels.values) + run.start());
  } else {
    write(static_cast<std::uint16_t*>(labels.values) + run.start());
  }
}

// With many hard classes, adding each sample to its own class beats offering it to every class.
constexpr int kMinScatteredClusters = 36;

// Adds a run's samples to `sums`. `slots`, with a float32 sum in each lane, are 0 before and after.
template <class Rule, int FixedChannels>
void sum_run(const Run& run, const float* classes, int clusters, int channels,
             const Constants constants, Floats* __restrict terms, Floats* __restrict slots,
             double* __restrict sums) {
  using Metric = typename Rule::Metric;
  if (FixedChannels != 0) channels = FixedChannels;
  constexpr int kFixedLast = Metric::columns(FixedChannels) - 1;
  const int last = Metric::columns(channels) - 1;
  Floats objective{};
  for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
    Group<Rule, FixedChannels> group{run, first};
    group.template apply<Keep::kTerms>(classes, clusters, channels, constants, terms);
    EACH_VECTOR (kGroup) objective += group.rules[v].objective();
    if constexpr (Rule::kIsHard) {
      if (clusters >= kMinScatteredClusters) {
        EACH_VECTOR (kGroup) {
          const Ints nearest = __builtin_convertvector(group.rules[v].index, Ints);
          scatter<Metric>(run, first + v, nearest, channels, sums);
        }
        continue;
      }
    }
    for (int center = 0; center < clusters; ++center) {
      Floats weights[kGroup];
      EACH_VECTOR (kGroup) {
        weights[v] = group.rules[v].class_weight(terms[center * kGroup + v], center);
      }
      Floats* row = slots + center * (last + 1);
      const float* own = classes + center * Metric::parameters(channels);
      const auto parameters = [own](int i) { return own[i]; };
      for_each_index<kFixedLast>(last, [&](int j) __attribute__((always_inline)) {
        Floats sum = row[j];
        EACH_VECTOR (kGroup) {
          sum += weights[v] * Metric::statistic(j, channels, group.features(v), parameters);
        }
        row[j] = sum;
      });
      // A float32 sum drops the last bits of weights just under 1, and always upwards, which
      // shifts the center. Adding 16 samples a step keeps narrow vectors as exact as the widest.
      for (int v = 0; v < kGroup; v += 16 / kWidth) {
        Floats step = weights[v];
        for (int next = 1; next < 16 / kWidth; ++next) step += weights[v + next];
        row[last] += step;
      }
    }
  }
  const int slot_count = clusters * (last + 1);
  sums[slot_count] += sum_lanes(objective);
  if (Rule::kIsHard && clusters >= kMinScatteredClusters) return;
  for (int slot = 0; slot < slot_count; ++slot) {
    sums[slot] += sum_lanes(slots[slot]);
    slots[slot] = Floats{};
  }
}

// Whether adding whole rows beats adding each channel's column to every class.
template <class Rule>
bool sums_by_rows(int channels, int clusters) {
  if (channels <= kMaxFixedChannels) return false;
  return Rule::kIsHard ? clusters * (channels + 1) > 64 : channels + 1 > 3 * kWidth / 2;
}

// The pass of a Euclidean rule over many channels.
template <class Rule>
void sum_rows(const SampleSpan& samples, const Classes& classes, double* all_sums, Labels labels) {
  const int channels = samples.channels, clusters = classes.clusters;
  const Constants constants = constants_of(classes);
  const Index slot_count = Index{clusters} * (channels + 1) + 1;
  const RowSums sums(Index{classes.starts} * clusters, channels);
  Run run(samples, true);
  const int vectors = Rule::kIsHard ? 0 : run.capacity() / kWidth;
  const Scratch<Floats> terms(clusters * kGroup), weights(Index{clusters} * vectors);
  while (run.advance()) {
    for (Index start = 0; start < classes.starts; ++start) {
      const Index center = start * clusters;
      Floats objective{};
      for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
        Group<Rule, 0> group{run, first};
        group.template apply<Keep::kTerms>(classes.parameters + center * channels, clusters,
                                           channels, constants, terms.data());
        EACH_VECTOR (kGroup) {
          const Rule& rule = group.rules[v];
          objective += rule.objective();
          if constexpr (Rule::kIsHard) {
            const Ints nearest = __builtin_convertvector(rule.index, Ints);
            if (labels.values != nullptr) run.column(0)[first + v] = rule.index;
            for (int lane = 0, i = (first + v) * kWidth; lane < kWidth; ++lane, ++i) {
              sums.add(center + nearest[lane], run.row(i), run.scalars(channels)[i]);
            }
          } else {
            for (int k = 0; k < clusters; ++k) {
              weights[k * vectors + first + v] = rule.class_weight(terms[k * kGroup + v], k);
            }
          }
        }
      }
      if (!Rule::kIsHard) {
        sums.add_product(center, clusters, run, reinterpret_cast<const float*>(weights.data()));
      }
      all_sums[(start + 1) * slot_count - 1] += sum_lanes(objective);
    }
    if (labels.values != nullptr) write_labels(run, labels);
  }
  for (Index center = 0; center < Index{classes.starts} * clusters; ++center) {
    sums.write(center, all_sums + center * (channels + 1) + center / clusters);
  }
}

template <class Rule, int FixedChannels>
void sum_columns(const SampleSpan& samples, const Classes& classes, double* all_sums) {
  const int channels = samples.channels, clusters = classes.clusters;
  const Constants constants = constants_of(classes);
  const Index slot_count = Index{clusters} * Rule::Metric::columns(channels) + 1;
  const Index set_size = Index{clusters} * Rule::Metric::parameters(channels);
  const Scratch<Floats> terms(clusters * kGroup), slots(slot_count);
  for (Run run(samples); run.advance();) {
    for (Index start = 0; start < classes.starts; ++start) {
      const float* set = classes.parameters + start * set_size;
      sum_run<Rule, FixedChannels>(run, set, clusters, channels, constants, terms.data(),
                                   slots.data(), all_sums + start * slot_count);
    }
  }
}

template <class Rule>
void sums(const SampleSpan& samples, const Classes& classes, double* all_sums, Labels labels) {
  [[maybe_unused]] const FlushDenormals flush;
  if constexpr (std::is_same_v<typename Rule::Metric, Euclidean>) {
    if (labels.values != nullptr || sums_by_rows<Rule>(samples.channels, classes.clusters)) {
      return sum_rows<Rule>(samples, classes, all_sums, labels);
    }
  }
  with_channels_of<typename Rule::Metric>(
      samples.channels, [&](auto fixed) { sum_columns<Rule, fixed>(samples, classes, all_sums); });
}

template <class Metric, int FixedChannels>
void label_runs(const SampleSpan& samples, const Classes& classes, Labels labels) {
  const Scratch<Floats> table(classes.clusters * kGroup);
  for (Run run(samples); run.advance();) {
    for (int first = 0, end = run.vectors(); first < end; first += kGroup) {
      Group<Nearest<Floats, Metric>, FixedChannels> group{run, first};
      group.template apply<Keep::kNothing>(classes.parameters, classes.clusters, samples.channels,
                                           {}, table.data());
      EACH_VECTOR (kGroup) run.column(0)[first + v] = group.rules[v].index;
    }
    write_labels(run, labels);
  }
}

template <class Metric>
void labels(const SampleSpan& samples, const Classes& classes, Labels labels) {
  [[maybe_unused]] const FlushDenormals flush;
  with_channels_of<Metric>(
      samples.channels, [&](auto fixed) { label_runs<Metric, fixed>(samples, classes, labels); });
}

// Calls use(run, first, memberships) for each group, with kGroup vectors for each class.
template <class Rule, class Use>
void visit_memberships(const SampleSpan& samples, const Classes& classes, Use use) {
  [[maybe_unused]] const FlushDenormals flush;
  const Constants constants = constants_of(classes);
  const Scratch<Floats> scratch(classes.clusters * kGroup);
  Floats* table = scratch.data();
  for (Run run(samples); run.advance();) {
    for (int first = 0; first < run.vectors(); first += kGroup) {
      Group<Rule, 0> group{run, first};
      group.template apply<Keep::kDistances>(classes.parameters, classes.clusters, samples.channels,
                                             constants, table);
      for (Floats* row = table; row < table + classes.clusters * kGroup; row += kGroup) {
        EACH_VECTOR (kGroup) row[v] = group.rules[v].membership(row[v], constants);
      }
      use(run, first, table);
    }
  }
}

template <class Rule>
void memberships(const SampleSpan& samples, const Classes& classes, float* memberships) {
  const int clusters = classes.clusters;
  visit_memberships<Rule>(samples, classes, [=](const Run& run, int first, const Floats* table) {
    const float* scalars = reinterpret_cast<const float*>(table);
    float* target = memberships + (run.start() + first * kWidth) * clusters;
    for (int i = 0; i < kGroupSamples && first * kWidth + i < run.size(); ++i) {
      for (int center = 0; center < clusters; ++center) {
        *target++ = scalars[center * kGroupSamples + i];
      }
    }
  });
}

template <class Rule>
void partition_sums(const SampleSpan& samples, const Classes& classes, double* sums) {
  visit_memberships<Rule>(samples, classes, [&](const Run& run, int first, const Floats* table) {
    Floats squares{}, entropy{};
    for (const Floats* row = table; row < table + classes.clusters * kGroup; row += kGroup) {
      EACH_VECTOR (kGroup) {
        const Floats weighted = run.column(samples.channels)[first + v] * row[v];
        squares += weighted * row[v];
        entropy -= row[v] > 0.0f ? weighted * log_2(row[v]) : Floats{};
      }
    }
    sums[0] += sum_lanes(squares);
    sums[1] += sum_lanes(entropy) * kLn2;
  });
}

template <int FixedChannels>
void sum_cells(const SampleSpan& samples, const Grid& grid, double* __restrict sums) {
  const int channels = FixedChannels != 0 ? FixedChannels : samples.channels;
  const int bins = grid.even + 2 * grid.tail;
  for (Run run(samples); run.advance();) {
    for (int vector = 0; vector < run.vectors(); ++vector) {
      Ints cells{};
      for (int j = 0; j < channels; ++j) {
        const Floats place = place_in_grid(run.column(j)[vector], grid.low[j], grid);
        cells = cells * bins + __builtin_convertvector(place, Ints);
      }
      scatter<Euclidean>(run, vector, cells, channels, sums);
    }
  }
}

void cell_sums(const SampleSpan& samples, const Grid& grid, double* sums) {
  with_channels(samples.channels, [&](auto fixed) { sum_cells<fixed>(samples, grid, sums); });
}

template <class Rule>
constexpr RulePasses passes_of(const char* name) {
  using Metric = typename Rule::Metric;
  RulePasses passes{name,
                    Metric::kMaxChannels,
                    Metric::parameters,
                    Metric::columns,
                    sums<Rule>,
                    labels<Metric>,
                    nullptr,
                    nullptr};
  if constexpr (!Rule::kIsHard) {
    passes.memberships = memberships<Rule>;
    passes.partition_sums = partition_sums<Rule>;
  }
  return passes;
}

// A constant, since code that ran at load time could use instructions that the CPU lacks.
#define RULE_PASSES(name) passes_of<name::Rule<Floats>>(#name),
constexpr RulePasses kRules[] = {FOR_EACH_RULE(RULE_PASSES){}};

}  // namespace

const Passes ISA::passes{kRules, cell_sums};
