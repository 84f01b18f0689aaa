// The sums of Euclidean classes over the rows of runs, with channels in the vectors' lanes:
//
//   sums[k] = sum over samples x of weight_k(x) (x, 1)
#pragma once

#include "run.h"

namespace {

class RowSums {
 public:
  RowSums(Index classes, int channels)
      : channels_(channels),
        stride_(row_vectors(channels)),
        sums_(classes * stride_),
        recent_(classes * stride_),
        terms_(classes) {}

  // Adds a sample's row to one class.
  PER_SAMPLE void add(Index center, const Floats* __restrict row, float weight) const {
    const int stride = stride_;
    Floats* __restrict recent = &recent_[center * stride];
    recent[0] += weight * row[0];
    for (int j = 1; j < stride; ++j) recent[j] += weight * row[j];
    if (++terms_[center] % kMaxTerms == 0) flush(center);
  }

  // Adds a run to `clusters` classes from `center` on, as a matrix product. `weights` has the
  // run's capacity for each of them.
  void add_product(Index center, int clusters, const Run& run, const float* weights) const {
    int k = 0;
    for (; k + kClasses <= clusters; k += kClasses) {
      add_classes<kClasses>(center + k, run, weights + Index{k} * run.capacity());
    }
    for (; k < clusters; ++k) add_classes<1>(center + k, run, weights + Index{k} * run.capacity());
  }

  // Adds a class's features and weight to `columns`.
  void write(Index center, double* columns) const {
    flush(center);
    for (int j = 0; j <= channels_; ++j)
      columns[j] += sums_[center * stride_ + j / kWidth][j % kWidth];
  }

 private:
  // A product's tile is this many classes by this many vectors, which fill the registers.
  static constexpr int kClasses = 4, kVectors = kWidth == 16 ? 4 : 3;

  // So many rows are added in float32.
  static constexpr unsigned kMaxTerms = 128;

  // A vector of sums in float64.
  struct Total {
    typedef float Half __attribute__((vector_size(2 * kWidth)));
    typedef double Doubles __attribute__((vector_size(4 * kWidth)));
    Doubles halves[2];

    PER_SAMPLE void add(Floats x) {
      Half parts[2];
      __builtin_memcpy(parts, &x, sizeof x);
      halves[0] += widened(parts[0]);
      halves[1] += widened(parts[1]);
    }
    static PER_SAMPLE Doubles widened(Half x) {
#if defined(__AVX512F__)
      return _mm512_maskz_cvtps_pd(0xff, x);  // GCC 12 would convert it in quarters.
#elif defined(__AVX2__)
      return _mm256_cvtps_pd(x);
#else
      return __builtin_convertvector(x, Doubles);
#endif
    }
    double operator[](int lane) const { return halves[2 * lane / kWidth][lane % (kWidth / 2)]; }
  };

  void flush(Index center) const {
    for (Index j = center * stride_; j < (center + 1) * stride_; ++j) {
      sums_[j].add(recent_[j]);
      recent_[j] = Floats{};
    }
  }

  template <int Classes>
  PER_SAMPLE void add_classes(Index center, const Run& run, const float* weights) const {
    int j = 0;
    for (; j + kVectors <= stride_; j += kVectors) {
      add_tile<Classes, kVectors>(center, j, run, weights);
    }
    for (; j + 2 <= stride_; j += 2) add_tile<Classes, 2>(center, j, run, weights);
    if (j < stride_) add_tile<Classes, 1>(center, j, run, weights);
  }

  template <int Classes, int Vectors>
  PER_SAMPLE void add_tile(Index center, int first, const Run& run, const float* weights) const {
    const Index stride = stride_, capacity = run.capacity();
    Floats tile[Classes][Vectors] = {};
    const Floats* row = run.row(0) + first;
    for (int i = 0, size = run.size(); i < size; ++i, row += stride) {
      UNROLL
      for (int k = 0; k < Classes; ++k) {
        EACH_VECTOR (Vectors) tile[k][v] += weights[k * capacity + i] * row[v];
      }
    }
    UNROLL
    for (int k = 0; k < Classes; ++k) {
      EACH_VECTOR (Vectors) sums_[(center + k) * stride + first + v].add(tile[k][v]);
    }
  }

  const int channels_, stride_;
  const Scratch<Total> sums_;
  const Scratch<Floats> recent_;
  const Scratch<unsigned> terms_;
};

}  // namespace
