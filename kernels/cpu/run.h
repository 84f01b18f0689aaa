// Turns a short run of samples into features, channel by channel, where the cache holds them.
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

class Run {
 public:
  explicit Run(const SampleSpan& samples)
      : samples_(samples),
        // About 24 kB. A run also bounds how many terms are added in float32.
        capacity_(samples.channels < 24 ? 96 / (samples.channels + 1) * 64 : 256),
        // One vector more, or the rows would share cache sets.
        stride_(capacity_ / kWidth + 1),
        rows_(Index{stride_} * (samples.channels + 1)) {}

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

  // Asks for a group's share of the next run, so that the memory works while this one is computed.
  PER_SAMPLE void prefetch_next(int first_vector) const {
    const Index first = start_ + capacity_ + first_vector * kWidth;
    if (first + kGroupSamples > samples_.count) return;
    const char* bytes = static_cast<const char*>(samples_.values) + first * sample_bytes_;
    for (Index byte = 0; byte < kGroupSamples * sample_bytes_; byte += 64) {
      __builtin_prefetch(bytes + byte, 0, 2);
    }
  }

  Index start() const { return start_; }
  int size() const { return size_; }
  int vectors() const { return (size_ + kGroupSamples - 1) / kGroupSamples * kGroup; }
  // Row j is channel j; the weights follow the last channel.
  Floats* row(int channel) const { return rows_.data() + Index{channel} * stride_; }
  float* scalars(int channel) const { return reinterpret_cast<float*>(row(channel)); }

 private:
  template <class Value>
  void load() {
    const int channels = samples_.channels, size = size_, padded = vectors() * kWidth;
    const Value* values = static_cast<const Value*>(samples_.values) + start_ * channels;
    sample_bytes_ = channels * sizeof(Value);
    with_channels(channels, [&](auto fixed) {
      transpose<fixed>(values, size, samples_.count - start_, channels, row(0), stride_);
    });
    float* weights = scalars(channels);
    if (samples_.weights != nullptr) {
      __builtin_memcpy(weights, samples_.weights + start_, size * sizeof(float));
    } else if (start_ == 0) {
      for (int i = 0; i < size; ++i) weights[i] = 1.0f;
    }
    for (int i = size; i < padded; ++i) weights[i] = 0.0f;
    for (int channel = 0; channel < channels; ++channel) {
      const float offset = samples_.offset[channel], scale = samples_.scale[channel];
      for (int i = size; i < padded; ++i) scalars(channel)[i] = offset;
      Floats* features = row(channel);
      for (int i = 0; i < padded / kWidth; ++i)
        features[i] = to_feature(features[i], offset, scale);
    }
  }

  const SampleSpan& samples_;
  const int capacity_, stride_;
  const Scratch rows_;
  Index start_ = 0, sample_bytes_ = 0;
  int size_ = 0;
};

}  // namespace
