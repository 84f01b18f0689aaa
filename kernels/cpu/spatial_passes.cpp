// The passes of spatial/planes.cuh and spatial/mean_field.cuh, which give the formulas, as SIMD
// loops. Compiled once for each instruction set, ISA.
#include "spatial_passes.h"

#include "../spatial/mean_field.cuh"
#include "../spatial/planes.cuh"
#include "lane.h"

namespace {

template <class Pass>
void sweep(const Pass pass, Index start, Index stop, Index*) {
  for (Index site = start; site < stop; site += kWidth) pass.at(site);
}

void sweep(const Update pass, Index start, Index stop, Index* __restrict sums) {
  const Scratch scores(pass.clusters);
  Index changed = 0, penalty = 0;
  for (Index site = start; site < stop; site += kWidth) {
    const Outcome outcome = pass.at(site, static_cast<int>(pass.clusters), scores.data());
    if (!any_lane(outcome.valid != 0)) continue;
    for (int lane = 0; lane < kWidth; ++lane) {
      changed += outcome.changed[lane];
      penalty += outcome.penalty[lane];
    }
    for (int lane = 0; lane < kWidth; ++lane) {
      const int counted = outcome.valid[lane];
      pass.count_site(site + lane, outcome.winner[lane],
                      [&](Index slot) { sums[slot] += counted; });
    }
  }
  sums[pass.count_slots()] += changed;
  sums[pass.count_slots() + 1] += penalty;
}

}  // namespace

bool ISA::spatial_pass(const char* name, const void* arguments, std::size_t bytes, Index start,
                       Index stop, Index* sums) {
  [[maybe_unused]] const FlushDenormals flush;
  const auto run = [&](const char* known, auto pass) {
    if (__builtin_strcmp(name, known) != 0 || bytes != sizeof pass) return false;
    __builtin_memcpy(&pass, arguments, sizeof pass);
    sweep(pass, start, stop, sums);
    return true;
  };
  return run("spread", Spread{}) || run("collect", Collect{}) || run("despeckle", Despeckle{}) ||
         run("blur", Blur{}) || run("encode", Encode{}) || run("update", Update{});
}
