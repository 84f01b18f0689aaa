// The grid whose cells summarise samples of a few channels.
#pragma once

#include "lane.cuh"

namespace {

template <class Lane>
PER_SAMPLE Lane clamp(Lane x, int limit) {
  return lesser(x > 0.0f ? x : Lane{}, splat<Lane>(static_cast<float>(limit)));
}

// Returns a feature's place along one channel, whose whole part is its cell. The grid has `even`
// cells from `low`, and `tail` ever wider ones on either side.
template <class Lane, class Grid>
PER_SAMPLE Lane place_in_grid(Lane feature, float low, const Grid& grid) {
  Lane place = to_feature(feature, low, grid.cells_per_unit);
  if (grid.tail != 0) {
    const Lane inside = clamp(place, grid.even), beyond = place - inside;
    const Lane octaves = log_2(1.0f + (beyond < 0.0f ? -beyond : beyond));
    place = inside + (beyond < 0.0f ? -octaves : octaves) * grid.tail_cells_per_octave;
    place += static_cast<float>(grid.tail);
  }
  return clamp(place, grid.even + 2 * grid.tail - 1);
}

}  // namespace
