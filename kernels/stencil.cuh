// What the passes of spatial clustering share. With spatial.cuh and mean_field.cuh, this is their
// per-site maths, for both back ends.
//
// An image lies in flat planes, one for each channel or class, padded so that a neighbour is a
// fixed offset away. Padding and left-out pixels are not `valid`, and are 0 in every plane.
//
// A pass is a struct of arguments, mirrored in fcmseg/backends/spatial_passes.py, whose `at` works
// on the kWidth sites from `site`. It reads neighbours only from planes that it does not write, so
// sites can be taken in any order. The including file first supplies the lane: `Floats`, `Ints`,
// kWidth, `load`, `store`, `look_up`, `to_floats` and `any_lane`.
#pragma once

// On the GPU, an array stays in registers only if the loops that index it are unrolled.
#ifdef __CUDACC__
#define UNROLLED _Pragma("unroll 16")
#else
#define UNROLLED
#endif

namespace {

using Byte = unsigned char;
using Code = unsigned short;  // a bin or a class

constexpr int kMostPairs = 13;

// The neighbours, in pairs at plus and minus an offset.
struct Stencil {
  Index pairs;
  Index offsets[kMostPairs];
  Index weights[kMostPairs];

  template <class Visit>
  PER_SAMPLE void visit_pairs(Visit visit) const {
    UNROLLED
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

}  // namespace
