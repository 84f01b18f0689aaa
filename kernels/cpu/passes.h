// What passes.cpp offers, once for each instruction set.
#pragma once

#include <cstdint>

using Index = std::int64_t;

enum class ValueType { kUint8, kUint16, kInt16, kFloat32 };
enum class RuleKind { kHard, kQuadratic, kPower };

// Samples by channels in their own type, and the map from them to features.
struct SampleSpan {
  const void* values;
  ValueType type;
  const float* weights;  // Null where every sample counts once.
  Index count;
  int channels;
  const float* offset;
  const float* scale;
};

// Starts by clusters by channels. Only `sums` takes more than one start.
struct CenterSets {
  const float* centers;
  int starts;
  int clusters;
  RuleKind rule;
  float m, exponent, gain;
};

// Along each channel, `even` cells from `low`, with `tail` ever wider ones on either side.
struct Grid {
  const float* low;
  float cells_per_unit;
  int even, tail;
  float tail_cells_per_octave;
};

struct Passes {
  // Adds to a row for each start: every center's pulled features and pull, then the objective.
  void (*sums)(const SampleSpan&, const CenterSets&, double* sums);
  // Labels count from 1, in one byte below 256 clusters and in two from there.
  void (*labels)(const SampleSpan&, const CenterSets&, void* labels);
  void (*memberships)(const SampleSpan&, const CenterSets&, float* memberships);
  // Adds, over all samples and centers, w u^2 and -w u ln u.
  void (*partition_sums)(const SampleSpan&, const CenterSets&, double* sums);
  // Adds to a row for each cell: the weighted features, then the weight.
  void (*cell_sums)(const SampleSpan&, const Grid&, double* sums);
};

extern const Passes baseline_passes, avx2_passes, avx512_passes;
