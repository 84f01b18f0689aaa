// The stencil: sum over pairs p of weight_p (x[i + offset_p] + x[i - offset_p]).
//
// An image lies in flat planes, one for each channel or class, padded so that a neighbour is a
// fixed offset away. Padding and left-out pixels are not `valid`, and are 0 in every plane.
//
// A pass is a struct of arguments, mirrored in fcmseg/backends/spatial_passes.py, whose `at` works
// on the kWidth sites from `site`. It reads neighbours only from planes that it does not write, so
// sites can be taken in any order.
#pragma once

#include "constants.h"
#include "sites.cuh"

// On the GPU, an array stays in registers only if the loops that index it are unrolled.
#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll 16")
#else
#define UNROLLED
#endif

namespace {

using Byte = unsigned char;
using Code = unsigned short;  // a bin or a class

static_assert(kRowAlignment % kWidth == 0);

// The neighbours, in pairs at plus and minus an offset.
struct Stencil {
  Index pairs;
  Index offsets[kMaxPairs];
  Index weights[kMaxPairs];

  template <class Visit>
  PER_SAMPLE void visit_pairs(Visit visit) const {
    UNROLLED
    for (int pair = 0; pair < kMaxPairs; ++pair) {
      if (pair >= pairs) break;
      visit(offsets[pair], static_cast<int>(weights[pair]));
    }
  }

  template <class Value>
  PER_SAMPLE auto weighted_sum(const Value* site) const {
    decltype(load(site)) sum{};
    using Weight = decltype(Value{} * 1);  // int or float
    visit_pairs([&](Index offset, int weight) {
      sum += (load(site + offset) + load(site - offset)) * static_cast<Weight>(weight);
    });
    return sum;
  }
};

}  // namespace
