// A hash of a pixel's bytes, so that choices made with it do not depend on where the pixel lies.
#pragma once

#include <cstdint>
#include <cstring>

inline std::uint64_t hash_row(const unsigned char* row, std::size_t bytes) {
  std::uint64_t hash = 0x243f6a8885a308d3;
  const auto mix = [&hash](std::uint64_t word) {
    const unsigned __int128 product =
        static_cast<unsigned __int128>(hash ^ word) * 0x9e3779b97f4a7c15;
    hash = static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
  };
  for (; bytes >= 8; bytes -= 8, row += 8) {
    std::uint64_t word;
    std::memcpy(&word, row, 8);
    mix(word);
  }
  std::uint64_t rest = 0;
  if (bytes & 4) std::memcpy(&rest, row, 4);
  for (std::size_t byte = bytes & 4; byte < bytes; ++byte) rest = rest << 8 | row[byte];
  mix(rest);
  mix(0);
  return hash;
}
