// What passes.cpp offers, once for each instruction set.
#pragma once

#include <cstdint>

using Index = std::int64_t;

enum class ValueType { kUint8, kUint16, kInt16, kFloat32 };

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

// `parameters` is starts by clusters by a class's parameters. Only `sums` takes several starts.
struct Classes {
  const float* parameters;
  int starts;
  int clusters;
  float constants[RULE_CONSTANTS];
};

// Labels count from 1, and have one or two bytes.
struct Labels {
  void* values;
  int bytes;
};

// Along each channel, `even` cells from `low`, with `tail` ever wider ones on either side.
struct Grid {
  const float* low;
  float cells_per_unit;
  int even, tail;
  float tail_cells_per_octave;
};

// The passes of one header in cluster/rules/.
struct RulePasses {
  const char* name;
  int max_channels;                 // 0 for no limit.
  int (*parameters)(int channels);  // Of a class.
  int (*columns)(int channels);     // Of a class's sums.
  // Adds to a row for each start: every class's columns, then the objective. One start of the hard
  // rule on more than four channels can leave its labels too.
  void (*sums)(const SampleSpan&, const Classes&, double* sums, Labels);
  void (*labels)(const SampleSpan&, const Classes&, Labels);
  // These two are null for a hard rule. The second adds up w u^2 and -w u ln u.
  void (*memberships)(const SampleSpan&, const Classes&, float* memberships);
  void (*partition_sums)(const SampleSpan&, const Classes&, double* sums);
};

struct Passes {
  const RulePasses* rules;  // The last has no name.
  // Adds to a row for each cell: the weighted features, then the weight.
  void (*cell_sums)(const SampleSpan&, const Grid&, double* sums);
};

namespace baseline {
extern const Passes passes;
}
namespace avx2 {
extern const Passes passes;
}
namespace avx512 {
extern const Passes passes;
}
