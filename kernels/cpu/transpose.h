// From samples by channels, in any type, to channels by samples in float.
#pragma once

#include <utility>

#include "lane.h"
#include "passes.h"

namespace {

// The lower or upper halves of two vectors, interleaved.
template <int Half, int... Lane>
PER_SAMPLE Floats zip(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, (Half * kWidth / 2 + Lane / 2 + Lane % 2 * kWidth)...);
#else
  return __builtin_shuffle(a, b, Ints{(Half * kWidth / 2 + Lane / 2 + Lane % 2 * kWidth)...});
#endif
}

// Reads kWidth values from each of kWidth samples, and writes `wanted` vectors, at most `MaxRows`.
template <int MaxRows, class Value>
PER_SAMPLE void transpose_square(const Value* values, Index channels, int wanted, Floats* rows,
                                 Index stride) {
  constexpr auto lanes = std::make_integer_sequence<int, kWidth>{};
  Floats square[kWidth], zipped[kWidth];
#pragma GCC unroll 16
  for (int i = 0; i < kWidth; ++i) square[i] = load_floats(values + i * channels);
#pragma GCC unroll 4
  for (int step = 1; step < kWidth; step *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < kWidth / 2; ++i) {
      zipped[2 * i] = zip<0>(square[i], square[i + kWidth / 2], lanes);
      zipped[2 * i + 1] = zip<1>(square[i], square[i + kWidth / 2], lanes);
    }
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i) square[i] = zipped[i];
  }
#pragma GCC unroll 16
  for (int j = 0; j < MaxRows; ++j) {
    if (j < wanted) rows[j * stride] = square[j];
  }
}

// Takes `size` samples of the `readable` that follow `values`. Rows are `stride` vectors apart.
template <int Fixed, class Value>
void transpose(const Value* __restrict values, Index size, Index readable, int channels,
               Floats* __restrict rows, Index stride) {
  Index i = 0;
  if constexpr (Fixed == 0) {
    // A square reads on into the following samples, so the last few are left to the plain loop.
    for (; i < size && i + 2 * kWidth <= readable; i += kWidth) {
      for (int j = 0; j < channels; j += kWidth) {
        const Value* corner = values + i * channels + j;
        Floats* target = rows + j * stride + i / kWidth;
        if (channels - j <= kWidth / 2) {
          transpose_square<kWidth / 2>(corner, channels, channels - j, target, stride);
        } else {
          transpose_square<kWidth>(corner, channels, channels - j, target, stride);
        }
      }
    }
  } else {
    channels = Fixed;
  }
  float* scalars = reinterpret_cast<float*>(rows);
#pragma GCC ivdep
  for (; i < size; ++i) {
    for (int j = 0; j < channels; ++j) scalars[j * stride * kWidth + i] = values[i * channels + j];
  }
}

}  // namespace
