// Turns a short run of samples into features, where the cache holds them: a column for each
// channel, from which distances are found, and on request a row for each sample too.
#pragma once

#include <type_traits>

#include "../common/lane.cuh"
#include "passes.h"
#include "transpose.h"

namespace {

// The vectors of a group, which hold 16 samples at least.
constexpr int kGroup = kWidth == 8 ? 2 : 4;
constexpr int kGroupSamples = kGroup * kWidth;

// Calls work(n) with n a constant for the common channel counts, and with 0 for the rest.
template <class Work>
void with_channels(int channels, Work work) {
  switch (channels) {
    case 1:
      return work(std::integral_constant<int, 1>{});
    case 2:
      return work(std::integral_constant<int, 2>{});
    case 3:
      return work(std::integral_constant<int, 3>{});
    case 4:
      return work(std::integral_constant<int, 4>{});
    default:
      return work(std::integral_constant<int, 0>{});
  }
}

// Up to this many channels are compiled for each count.
constexpr int kMaxFixedChannels = 4;

// The vectors that hold a sample's features and then a 1, whose weighted sum is the weight.
PER_SAMPLE int row_vectors(int channels) { return channels / kWidth + 1; }

class Run {
 public:
  // Only more than kMaxFixedChannels can have rows.
  explicit Run(const SampleSpan& samples, bool has_rows = false)
      : samples_(samples),
        // About 24 kB of columns. A run also bounds how many terms are added in float32.
        capacity_(samples.channels < 48 ? 96 / (samples.channels + 1) * 64 : 64),
        // One vector more, or the columns would share cache sets.
        stride_(capacity_ / kWidth + 1),
        row_stride_(has_rows ? row_vectors(samples.channels) : 0),
        columns_(Index{stride_} * (samples.channels + 1)),
        rows_(Index{row_stride_} * capacity_),
        map_(2 * row_vectors(samples.channels)),
        copies_(samples.channels + 1) {
    for (int j = 0; j < samples.channels; ++j) {
      map_[j / kWidth * 2][j % kWidth] = samples.offset[j];
      map_[j / kWidth * 2 + 1][j % kWidth] = samples.scale[j];
    }
  }

  // Loads the next run, padded to whole groups with samples of no weight.
  bool advance() {
    start_ += size_;
    size_ =
        static_cast<int>(samples_.count - start_ < capacity_ ? samples_.count - start_ : capacity_);
    if (size_ == 0) return false;
    switch (samples_.type) {
      case ValueType::kUint8:
        load<std::uint8_t>();
        break;
      case ValueType::kUint16:
        load<std::uint16_t>();
        break;
      case ValueType::kInt16:
        load<std::int16_t>();
        break;
      case ValueType::kFloat32:
        load<float>();
        break;
    }
    return true;
  }

  // A group's share of the next run, to be prefetched while this one is computed.
  struct Ahead {
    const char* bytes;
    Index size;
  };

  PER_SAMPLE Ahead ahead(int first_vector) const {
    const Index first = start_ + capacity_ + first_vector * kWidth;
    const char* values = static_cast<const char*>(samples_.values);
    if (first + kGroupSamples > samples_.count) return {values, 0};
    return {values + first * sample_bytes_, kGroupSamples * sample_bytes_};
  }

  Index start() const { return start_; }
  int size() const { return size_; }
  int capacity() const { return capacity_; }
  int vectors() const { return (size_ + kGroupSamples - 1) / kGroupSamples * kGroup; }
  // Column j is channel j of every sample; the weights follow the last channel.
  Floats* column(int channel) const { return columns_.data() + Index{channel} * stride_; }
  float* scalars(int channel) const { return reinterpret_cast<float*>(column(channel)); }
  Floats* row(int sample) const { return rows_.data() + Index{sample} * row_stride_; }

 private:
  template <class Value>
  void load() {
    const int channels = samples_.channels, size = size_, padded = vectors() * kWidth;
    const Value* values = static_cast<const Value*>(samples_.values) + start_ * channels;
    sample_bytes_ = channels * sizeof(Value);
    with_channels(channels, [&](auto fixed) {
      if constexpr (fixed == 0) {
        load_many(values, padded);
      } else {
        load_few<fixed>(values, padded);
      }
    });
    float* weights = scalars(channels);
    if (samples_.weights != nullptr) {
      __builtin_memcpy(weights, samples_.weights + start_, size * sizeof(float));
    } else if (start_ == 0) {
      for (int i = 0; i < size; ++i) weights[i] = 1.0f;
    }
    for (int i = size; i < padded; ++i) weights[i] = 0.0f;
  }

  template <int Channels, class Value>
  void load_few(const Value* __restrict values, int padded) {
    const Index size = size_, stride = Index{stride_} * kWidth;
    float* __restrict floats = scalars(0);
    Index i = 0;
#if defined(__AVX2__)
    if constexpr (Channels == 3 && sizeof(Value) == 1) i = load_colours(values);
#endif
    const int loaded = static_cast<int>(i / kWidth);
    INDEPENDENT_STEPS
    for (; i < size; ++i) {
      for (int j = 0; j < Channels; ++j) floats[j * stride + i] = values[i * Channels + j];
    }
    for (int channel = 0; channel < Channels; ++channel) {
      const float offset = samples_.offset[channel], scale = samples_.scale[channel];
      for (int i = size_; i < padded; ++i) scalars(channel)[i] = offset;
      Floats* features = column(channel);
      for (int i = loaded; i < padded / kWidth; ++i) {
        features[i] = to_feature(features[i], offset, scale);
      }
    }
  }

#if defined(__AVX2__)
  // Loads the features of 8-bit colours, but for the last few, and returns how many.
  PER_SAMPLE Index load_colours(const std::uint8_t* colours) {
    const Index left = samples_.count - start_ - kColourOverread;
    const Index vectors = (left < size_ ? left : size_) / kWidth;
    const float offsets[] = {samples_.offset[0], samples_.offset[1], samples_.offset[2]};
    const float scales[] = {samples_.scale[0], samples_.scale[1], samples_.scale[2]};
    Floats* __restrict columns[] = {column(0), column(1), column(2)};
    for (Index v = 0; v < vectors; ++v) {
      const Ints packed = pack_colours(colours + v * 3 * kWidth);
      UNROLL
      for (int j = 0; j < 3; ++j) {
        const Floats channel = __builtin_convertvector(packed >> 8 * j & 255, Floats);
        columns[j][v] = to_feature(channel, offsets[j], scales[j]);
      }
    }
    return vectors * kWidth;
  }
#endif

  template <class Value>
  void load_many(const Value* values, int padded) {
    const Index channels = samples_.channels, left = samples_.count - start_;
    for (int first = 0; first < padded; first += kWidth) {
      // A sample's last vector reads on into the next ones, so the last few are copied first.
      if (first + 2 * kWidth <= left) {
        load_squares(values + first * channels, first);
        continue;
      }
      float* copy = reinterpret_cast<float*>(copies_.data());
      for (Index i = first; i < first + kWidth; ++i) {
        const Value* sample = values + (i < left ? i : 0) * channels;
        for (Index j = 0; j < channels; ++j) *copy++ = sample[j];
      }
      load_squares(reinterpret_cast<const float*>(copies_.data()), first);
    }
  }

  // Loads kWidth samples from `first` on.
  template <class Value>
  PER_SAMPLE void load_squares(const Value* values, int first) {
    const int channels = samples_.channels, whole = channels / kWidth;
    for (int j = 0; j < whole; ++j) load_square<kWidth>(values, first, j);
    if (channels % kWidth <= kWidth / 2) {
      load_square<kWidth / 2>(values, first, whole);
    } else {
      load_square<kWidth - 1>(values, first, whole);
    }
  }

  template <int MaxColumns, class Value>
  PER_SAMPLE void load_square(const Value* values, int first, int vector) {
    const Index channels = samples_.channels, row_stride = row_stride_;
    const int rest = samples_.channels - vector * kWidth;
    const Floats offset = map_[2 * vector], scale = map_[2 * vector + 1];
    Floats square[kWidth];
    values += vector * kWidth;
#pragma GCC unroll 16
    for (int i = 0; i < kWidth; ++i, values += channels) {
      square[i] = to_feature(load_floats(values), offset, scale);
    }
    if (row_stride != 0) {
      const Ints lanes = lane_numbers();
      const Floats end = lanes == rest ? splat<Floats>(1.0f) : Floats{};
      Floats* rows = row(first) + vector;
#pragma GCC unroll 16
      for (int i = 0; i < kWidth; ++i, rows += row_stride) {
        *rows = MaxColumns == kWidth ? square[i] : lanes < rest ? square[i] : end;
      }
    }
    transpose<MaxColumns>(square, rest, column(vector * kWidth) + first / kWidth, stride_);
  }

  const SampleSpan& samples_;
  const int capacity_, stride_, row_stride_;
  const Scratch<Floats> columns_, rows_, map_, copies_;
  Index start_ = 0, sample_bytes_ = 0;
  int size_ = 0;
};

}  // namespace
