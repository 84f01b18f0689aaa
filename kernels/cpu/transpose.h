// From samples by channels to channels by samples, a square of floats at a time.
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

// Transposes a square, which is used up, into `wanted` vectors, at most `MaxColumns`.
template <int MaxColumns>
PER_SAMPLE void transpose(Floats (&square)[kWidth], int wanted, Floats* columns, Index stride) {
  constexpr auto lanes = std::make_integer_sequence<int, kWidth>{};
  Floats zipped[kWidth];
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
  for (int j = 0; j < MaxColumns; ++j) {
    if (j < wanted) columns[j * stride] = square[j];
  }
}

#if defined(__AVX2__)
// `pack_colours` reads this many more colours than it gives.
constexpr int kColourOverread = kWidth / 2;

// Returns kWidth colours of three bytes, each in the low bytes of its lane.
PER_SAMPLE Ints pack_colours(const std::uint8_t* colours) {
  Ints words;
  __builtin_memcpy(&words, colours, sizeof words);
  // Bytes move only within quads of lanes, so each quad first takes its own three words.
  const Ints lanes = lane_numbers(), quads = lanes / 4 * 3 + lanes % 4;
  const Ints bytes = lanes % 4 * 0x03030303 + 0x02020100;
#if defined(__AVX512F__)
  const __m512i spread = _mm512_maskz_permutexvar_epi32(0xffff, __m512i(quads), __m512i(words));
  return Ints(_mm512_shuffle_epi8(spread, __m512i(bytes)));
#else
  const __m256i spread = _mm256_permutevar8x32_epi32(__m256i(words), __m256i(quads));
  return Ints(_mm256_shuffle_epi8(spread, __m256i(bytes)));
#endif
}
#endif

}  // namespace
