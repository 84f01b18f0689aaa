// The update's lane on the GPU: GROUP_SITES adjacent sites a thread, which share the work on
// addresses.
#pragma once

#include "../common/gpu.cuh"

namespace {

constexpr int kWidth = GROUP_SITES;

template <class Value>
struct alignas(sizeof(Value) * kWidth) Group {
  Value lanes[kWidth];

  PER_SAMPLE Value operator[](int lane) const { return lanes[lane]; }
};

using Floats = Group<float>;
using Ints = Group<int>;

template <class Make>
PER_SAMPLE auto each(Make make) {
  Group<decltype(make(0))> group;
#pragma unroll
  for (int lane = 0; lane < kWidth; ++lane) group.lanes[lane] = make(lane);
  return group;
}

#define LANE_BY_LANE(op)                                               \
  template <class Value>                                               \
  PER_SAMPLE auto operator op(Group<Value> left, Group<Value> right) { \
    return each([&](int lane) { return left[lane] op right[lane]; });  \
  }                                                                    \
  template <class Value>                                               \
  PER_SAMPLE auto operator op(Group<Value> left, Value right) {        \
    return each([&](int lane) { return left[lane] op right; });        \
  }
LANE_BY_LANE(+)
LANE_BY_LANE(-)
LANE_BY_LANE(*)
LANE_BY_LANE(>)
LANE_BY_LANE(!=)
#undef LANE_BY_LANE

template <class Value>
PER_SAMPLE void operator+=(Group<Value>& total, Group<Value> more) {
  total = total + more;
}

template <class Value>
PER_SAMPLE auto choose(Group<bool> first, Group<Value> a, Group<Value> b) {
  return each([&](int lane) { return first[lane] ? a[lane] : b[lane]; });
}

// A neighbour's place need not be aligned. The plus widens a byte or a code to an int.
template <class Value>
PER_SAMPLE auto load(const Value* place) {
  return each([&](int lane) { return +place[lane]; });
}
template <class Value>
PER_SAMPLE void store(Value* aligned, Ints values) {
  *reinterpret_cast<Group<Value>*>(aligned) =
      each([&](int lane) { return static_cast<Value>(values[lane]); });
}
PER_SAMPLE Floats to_floats(Ints whole) {
  return each([&](int lane) { return static_cast<float>(whole[lane]); });
}
PER_SAMPLE Ints to_ints(Floats real) {
  return each([&](int lane) { return static_cast<int>(real[lane]); });
}
PER_SAMPLE Floats reciprocal(Floats x) {
  return each([&](int lane) { return reciprocal(x[lane]); });
}
PER_SAMPLE Floats exp_2(Floats x) {
  return each([&](int lane) { return exp_2(x[lane]); });
}
PER_SAMPLE bool any_lane(Group<bool> conditions) {
  bool any = false;
  for (const bool condition : conditions.lanes) any |= condition;
  return any;
}

}  // namespace
