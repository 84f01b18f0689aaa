// Sweeps over samples in the image's own units and type.
//
//   Bounds: low_j = min(x_j) and high_j = max(x_j) for each channel j.
//   Solid bounds: the least of the maxima of 2 x 2 blocks, and the greatest of their minima.
//   Class moments: sum(w), sum(w e) and sum(w e^2), where e = (x - reference_k) * scale.
//   Hash sampling: row x goes to bucket hash(x) mod B, which keeps its weight and least rank / w.
#include <algorithm>
#include <limits>
#include <stdexcept>

#include "../common/rows.cuh"
#include "binding.h"
#include "run.h"

using namespace nb::literals;

namespace {

template <class Value, class... Others, class Work>
void with_one_of(const Rows& rows, Work work) {
  if (rows.dtype() == nb::dtype<Value>()) return work(static_cast<const Value*>(rows.data()));
  if constexpr (sizeof...(Others) > 0) {
    with_one_of<Others...>(rows, work);
  } else {
    throw std::invalid_argument("The values' type is not supported");
  }
}

template <class Work>
void with_value_type(const Rows& rows, Work work) {
  with_one_of<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t, std::int32_t,
              std::uint64_t, std::int64_t, float, double>(rows, work);
}

#if defined(__x86_64__)
template <class Work>
__attribute__((target("avx2"), flatten)) void with_avx2(Work work) {
  work();
}
#endif

// Does the work with wider vectors if the CPU has them. Nothing is fused, so it rounds alike.
template <class Work>
void widely(Work work) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) return with_avx2(work);
#endif
  work();
}

// Asks for the bytes a page beyond a long row. The work on it would leave the memory idle.
PER_SAMPLE void prefetch_row(const void* row, Index bytes) {
  for (Index byte = 0; bytes >= 64 && byte < bytes; byte += 64) {
    __builtin_prefetch(static_cast<const char*>(row) + 4096 + byte);
  }
}

template <class Value>
void widen_each(const Value* __restrict values, Index count, Value* __restrict low,
                Value* __restrict high) {
  for (Index i = 0; i < count; ++i) widen(values[i], low[i], high[i]);
}

// Widens `bounds`, a row of least and a row of greatest values, to hold the rows. It also writes
// their `hashes`, if there is room for those.
void widen_bounds(Rows rows, Out<> bounds, Out<std::uint64_t> hashes) {
  nb::gil_scoped_release release;
  std::uint64_t* hash = hashes.is_valid() ? hashes.data() : nullptr;
  with_value_type(rows, [&](const auto* values) {
    using Value = std::decay_t<decltype(*values)>;
    // Many rows are taken as one wide row, so that any channel count fills the vectors.
    const Index channels = rows.shape(1), width = (512 / channels + 1) * channels,
                size = rows.size();
    Value* found = static_cast<Value*>(bounds.data());
    std::vector<Value> low(width), high(width);
    for (Index i = 0; i < width; ++i) low[i] = high[i] = found[i % channels];
    widely([&] {
      for (Index i = 0; i < size; i += width) {
        const Index end = std::min(i + width, size);
        for (Index row = i; hash != nullptr && row < end; row += channels) {
          prefetch_row(values + row, channels * sizeof(Value));
          *hash++ = hash_row(values + row, channels * sizeof(Value));
        }
        widen_each(values + i, end - i, low.data(), high.data());
      }
    });
    for (Index i = 0; i < width; i += channels) {
      widen_each(&low[i], channels, found, found + channels);
      widen_each(&high[i], channels, found, found + channels);
    }
  });
}

template <class Value>
PER_SAMPLE void widen_solid(const Value* __restrict upper, const Value* __restrict lower,
                            Index count, Index channels, Value* __restrict low,
                            Value* __restrict high) {
  for (Index i = 0; i < count; ++i) {
    const Value a = upper[i], b = upper[i + channels], c = lower[i], d = lower[i + channels];
    low[i] = std::min(low[i], std::max(std::max(a, b), std::max(c, d)));
    high[i] = std::max(high[i], std::min(std::min(a, b), std::min(c, d)));
  }
}

// Writes `bounds`, for the blocks between pairs of lines of `columns` pixels. `valid` has an entry
// for each block, and some are true.
void solid_bounds(Rows upper, Rows lower, Index columns, In<bool> valid, Out<> bounds) {
  nb::gil_scoped_release release;
  with_value_type(upper, [&](const auto* above) {
    using Value = std::decay_t<decltype(*above)>;
    const auto* below = static_cast<const Value*>(lower.data());
    const Index channels = upper.shape(1), lines = upper.shape(0) / columns;
    const Index blocks = columns - 1, stretch = std::min(blocks, 256 / channels + 1);
    std::vector<Value> low(stretch * channels, std::numeric_limits<Value>::max());
    std::vector<Value> high(stretch * channels, std::numeric_limits<Value>::lowest());
    const bool* keep = valid.is_valid() ? valid.data() : nullptr;
    widely([&] {
      for (Index line = 0; line < lines; ++line) {
        for (Index first = 0, end; first < blocks; first = end) {
          end = std::min(first + stretch, blocks);
          if (keep != nullptr) {
            const bool* own = keep + line * blocks;
            first = std::find(own + first, own + end, true) - own;
            end = std::find(own + first, own + end, false) - own;
          }
          const Index at = (line * columns + first) * channels;
          widen_solid(above + at, below + at, (end - first) * channels, channels, low.data(),
                      high.data());
        }
      }
    });
    Value* found = static_cast<Value*>(bounds.data());
    for (Index j = 0; j < channels; ++j) {
      for (Index i = j + channels; i < stretch * channels; i += channels) {
        low[j] = std::min(low[j], low[i]), high[j] = std::max(high[j], high[i]);
      }
      found[j] = low[j], found[channels + j] = high[j];
    }
  });
}

template <class Value>
PER_SAMPLE void add_row(const Value* __restrict values, Index channels, double weight,
                        const double* __restrict reference, double scale, double* __restrict row) {
  row[0] += weight;
  INDEPENDENT_STEPS
  for (Index j = 0; j < channels; ++j) {
    add_moments(values[j], reference[j], scale, weight, row[1 + j], row[1 + channels + j]);
  }
}

// Adds to a row for each class: its weight, then each channel's weighted deviation from the
// class's `references`, times `scale`, then the weighted squares of those.
template <class Label>
void class_moments(Rows rows, In<double> weights, In<Label> labels, In<double> references,
                   double scale, Out<double> moments) {
  nb::gil_scoped_release release;
  const auto sweep = [&](const auto* values, auto fixed) {
    const Index channels = fixed != 0 ? fixed : rows.shape(1), count = rows.shape(0);
    const Index clusters = references.size() / channels, columns = 2 * channels + 1;
    const double* counts = weights.is_valid() ? weights.data() : nullptr;
    const double* centers = references.data();
    const Label* classes = labels.data();
    // Neighbours mostly share a class. They add to different copies, so as not to wait in turn.
    const Index spread = channels <= 32 ? 4 : 1;
    std::vector<double> copies(clusters * spread * columns);
    for (Index i = 0; i < count; ++i, values += channels) {
      if (fixed == 0) prefetch_row(values, channels * sizeof *values);
      const Index k = classes[i] - 1;
      if (k < 0) continue;  // left out
      add_row(values, channels, counts != nullptr ? counts[i] : 1.0, centers + k * channels, scale,
              &copies[(k * spread + (i & (spread - 1))) * columns]);
    }
    for (Index row = 0; row < clusters * spread; ++row) {
      double* total = moments.data() + row / spread * columns;
      for (Index j = 0; j < columns; ++j) total[j] += copies[row * columns + j];
    }
  };
  with_value_type(rows, [&](const auto* values) {
    with_channels(static_cast<int>(rows.shape(1)), [&](auto fixed) {
      if constexpr (fixed == 0) return widely([&] { sweep(values, fixed); });
      sweep(values, fixed);
    });
  });
}

// Calls visit(row, hash) for each row. A constant size makes a hash a handful of instructions.
template <int... Common, class Visit>
void visit_hashes(const Rows& rows, Visit visit) {
  const auto* data = static_cast<const unsigned char*>(rows.data());
  const Index count = rows.shape(0), size = rows.shape(1) * rows.itemsize();
  const auto sweep = [&](auto bytes) {
    for (Index i = 0; i < count; ++i, data += bytes) {
      prefetch_row(data, bytes);
      visit(i, hash_row(data, bytes));
    }
    return true;
  };
  if (!((size == Common && sweep(std::integral_constant<int, Common>{})) || ...)) sweep(size);
}

// The layout is that of the NumPy record which holds it.
struct Bucket {
  double weight;
  double rank;  // The least, over the bucket's rows, of the hash's rank over the weight.
  Index row;
};

// Hashes the rows into a power of two of buckets, which start at zero with infinite rank. If
// `hashed`, each row is the hash of another.
void hash_sample(Rows rows, bool hashed, In<double> weights, Out<std::uint8_t> records) {
  nb::gil_scoped_release release;
  Bucket* buckets = reinterpret_cast<Bucket*>(records.data());
  const std::size_t last = records.size() / sizeof(Bucket) - 1;
  const double* counts = weights.is_valid() ? weights.data() : nullptr;
  const auto add = [=](Index i, Hash hash) {
    const double weight = counts != nullptr ? counts[i] : 1.0, rank = hash_rank(hash);
    Bucket& bucket = buckets[hash & last];
    bucket.weight += weight;
    if (rank < bucket.rank * weight) bucket = {bucket.weight, rank / weight, i};
  };
  if (!hashed) return visit_hashes<3, 4, 6, 8, 12, 16, 24>(rows, add);
  const auto* hashes = static_cast<const Hash*>(rows.data());
  for (Index i = 0, count = rows.shape(0); i < count; ++i) add(i, hashes[i]);
}

void hash_rows(Rows rows, Out<std::uint64_t> hashes) {
  nb::gil_scoped_release release;
  visit_hashes(rows, [found = hashes.data()](Index i, Hash hash) { found[i] = hash; });
}

template <class Label>
void bind_moments(nb::module_& module) {
  module.def("class_moments", class_moments<Label>, "rows"_a, "weights"_a.none(),
             "labels"_a.noconvert(), "references"_a, "scale"_a, "moments"_a);
}

}  // namespace

void bind_statistics(nb::module_& module) {
  bind_moments<std::uint8_t>(module);
  bind_moments<std::uint16_t>(module);
  module.def("widen_bounds", widen_bounds, "rows"_a, "bounds"_a.noconvert(), "hashes"_a.none());
  module.def("solid_bounds", solid_bounds, "upper"_a, "lower"_a, "columns"_a, "valid"_a.none(),
             "bounds"_a.noconvert());
  module.def("hash_rows", hash_rows, "rows"_a, "hashes"_a);
  module.def("hash_sample", hash_sample, "rows"_a, "hashed"_a, "weights"_a.none(), "records"_a);
}
