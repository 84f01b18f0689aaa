// A warp's share of a matrix product over samples: 16 columns of features by 8 classes' weights.
//
// With g = lane / 4 and t = lane % 4, a lane holds the sums of columns g and g + 8, for classes 2t
// and 2t + 1. `Features` and `Weights` are what it loads of `kDepth` samples, for which they call
// read(row, sample).
#pragma once

#include "../common/gpu.cuh"

namespace {

constexpr int kProductColumns = 16, kProductClasses = 8;

PER_SAMPLE int lane_group() { return threadIdx.x % kWarp / 4; }
PER_SAMPLE int place_in_group() { return threadIdx.x % 4; }

#if __CUDA_ARCH__ >= 800

// From Ampere on, the tensor cores multiply. They keep 11 bits of a factor, so each is split in
// two, and three products give float32's precision (Ootomo and Yokota, 2022).
constexpr int kDepth = 8;

template <int Size>
struct Split {
  unsigned high[Size], low[Size];

  PER_SAMPLE void set(int i, float value) {
    high[i] = (__float_as_uint(value) + 0x1000) & 0xffffe000;
    low[i] = __float_as_uint(value - __uint_as_float(high[i]));
  }
};

struct Features : Split<4> {
  // A row is 0 for column g, and 1 for column g + 8.
  template <class Read>
  PER_SAMPLE void load(Read read) {
#pragma unroll
    for (int i = 0; i < 4; ++i) set(i, read(i % 2, place_in_group() + i / 2 * 4));
  }
};

struct Weights : Split<2> {
  template <class Read>
  PER_SAMPLE void load(Read read) {
#pragma unroll
    for (int i = 0; i < 2; ++i) set(i, read(lane_group(), place_in_group() + i * 4));
  }
};

PER_SAMPLE void multiply_add(float (&d)[4], const unsigned (&a)[4], const unsigned (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

PER_SAMPLE void add_product(float (&sums)[4], const Features& features, const Weights& weights) {
  // The cores round towards zero, which over a long sum would add up.
  float product[4] = {};
  multiply_add(product, features.low, weights.high);
  multiply_add(product, features.high, weights.low);
  multiply_add(product, features.high, weights.high);
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] += product[i];
}

#else

constexpr int kDepth = 4;

struct Features {
  float values[2][kDepth];

  // A row is 0 for column g, and 1 for column g + 8.
  template <class Read>
  PER_SAMPLE void load(Read read) {
#pragma unroll
    for (int i = 0; i < 2 * kDepth; ++i)
      values[i / kDepth][i % kDepth] = read(i / kDepth, i % kDepth);
  }
};

struct Weights : Features {
  template <class Read>
  PER_SAMPLE void load(Read read) {
    Features::load([&](int row, int sample) { return read(2 * place_in_group() + row, sample); });
  }
};

PER_SAMPLE void add_product(float (&sums)[4], const Features& features, const Weights& weights) {
#pragma unroll
  for (int i = 0; i < 4 * kDepth; ++i) {
    sums[i % 4] += features.values[i % 4 / 2][i / 4] * weights.values[i % 2][i / 4];
  }
}

#endif

}  // namespace
