// A hash of a pixel's bytes, so that choices made with it do not depend on where the pixel lies.
//
// For both back ends. The including file first supplies PER_SAMPLE.
#pragma once

#include <string.h>

namespace {

using Hash = unsigned long long;

PER_SAMPLE Hash mix(Hash hash, Hash word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

PER_SAMPLE Hash hash_row(const void* pixel, int bytes) {
  const auto* row = static_cast<const unsigned char*>(pixel);
  Hash hash = 0x243f6a8885a308d3;
  for (; bytes >= 8; bytes -= 8, row += 8) {
    Hash word;
    memcpy(&word, row, 8);
    hash = mix(hash, word);
  }
  unsigned half = 0;
  if (bytes & 4) memcpy(&half, row, 4);
  Hash rest = half;
  for (int byte = bytes & 4; byte < bytes; ++byte) rest = rest << 8 | row[byte];
  return mix(mix(mix(hash, rest), 0), 0);
}

// A draw deals a row into the bucket of its hash's low bits, where the least rank wins.
PER_SAMPLE unsigned hash_rank(Hash hash) { return static_cast<unsigned>(hash >> 32); }

}  // namespace
