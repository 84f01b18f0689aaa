// The spatial passes' lane on the GPU: one site a thread.
#pragma once

#include "../common/gpu.cuh"

namespace {

using Floats = float;
using Ints = int;
constexpr int kWidth = 1;

// The plus widens a byte or a code to an int.
template <class Value>
PER_SAMPLE auto load(const Value* place) {
  return +*place;
}
template <class Value, class Lane>
PER_SAMPLE void store(Value* place, Lane lane) {
  *place = static_cast<Value>(lane);
}
PER_SAMPLE float look_up(const float* table, int index) { return table[index]; }
PER_SAMPLE float to_floats(int whole) { return static_cast<float>(whole); }
PER_SAMPLE int to_ints(float real) { return static_cast<int>(real); }
template <class Lane>
PER_SAMPLE Lane choose(bool first, Lane a, Lane b) {
  return first ? a : b;
}
PER_SAMPLE bool any_lane(bool condition) { return condition; }

}  // namespace
