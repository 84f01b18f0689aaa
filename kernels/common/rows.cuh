// The maths of one row of values in the image's own type: its key, hash, bounds and moments.
#pragma once

#include "lane.cuh"

namespace {

// Packs 8- or 16-bit channels into a number that sorts as the pixel does.
template <int Channels, class Value>
PER_SAMPLE unsigned pixel_key(const Value* pixel) {
  unsigned key = pixel[0];
  for (int channel = 1; channel < Channels; ++channel) {
    key = key << 8 * sizeof(Value) | pixel[channel];
  }
  return key;
}

template <int Channels, class Value>
PER_SAMPLE void unpack_key(unsigned key, Value* pixel) {
  for (int channel = 0; channel < Channels; ++channel) {
    pixel[channel] = static_cast<Value>(key >> 8 * sizeof(Value) * (Channels - 1 - channel));
  }
}

using Hash = unsigned long long;

PER_SAMPLE Hash mix(Hash hash, Hash word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

// Choices that are made with this hash do not depend on where a pixel lies.
PER_SAMPLE Hash hash_row(const void* pixel, int bytes) {
  const auto* row = static_cast<const unsigned char*>(pixel);
  Hash hash = 0x243f6a8885a308d3;
  const auto next_word = [&] {
    Hash word;
    memcpy(&word, row, 8);
    row += 8, bytes -= 8;
    return word;
  };
  if (bytes >= 64) {
    // Four chains, so that a long row does not wait for each product in turn.
    Hash chains[4] = {hash, hash + 1, hash + 2, hash + 3};
    while (bytes >= 32) {
      for (Hash& chain : chains) chain = mix(chain, next_word());
    }
    for (Hash chain : chains) hash = mix(hash, chain);
  }
  while (bytes >= 8) hash = mix(hash, next_word());
  unsigned half = 0;
  if (bytes & 4) memcpy(&half, row, 4);
  Hash rest = half;
  for (int byte = bytes & 4; byte < bytes; ++byte) rest = rest << 8 | row[byte];
  return mix(mix(mix(hash, rest), 0), 0);
}

// Hash sampling puts a row in the bucket of its hash's low bits, where the least rank wins.
PER_SAMPLE unsigned hash_rank(Hash hash) { return static_cast<unsigned>(hash >> 32); }

// Widens `low` and `high` to hold a value. A NaN takes over the bounds that it meets.
template <class Value>
PER_SAMPLE void widen(Value value, Value& low, Value& high) {
  low = ((value < low) | (value != value)) ? value : low;
  high = ((value > high) | (value != value)) ? value : high;
}

// Adds w e and w e^2, where e = (value - reference) * scale. The scale, a power of two, is applied
// first, so that the difference cannot overflow.
PER_SAMPLE void add_moments(double value, double reference, double scale, double weight,
                            double& deviations, double& squares) {
  const double deviation = value * scale - reference * scale;
  deviations += weight * deviation;
  squares += weight * deviation * deviation;
}

}  // namespace
