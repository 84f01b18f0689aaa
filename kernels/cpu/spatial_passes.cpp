// The passes in spatial/, whose headers give the formulas, as SIMD loops. Compiled once for each
// instruction set, ISA.
#include "spatial_passes.h"

#include "../spatial/costs.cuh"
#include "../spatial/mean_field.cuh"
#include "../spatial/planes.cuh"
#include "lane.h"

namespace {

template <class Pass>
void sweep(const Pass pass, Index start, Index stop) {
  for (Index site = start; site < stop; site += kWidth) pass.at(site);
}

void sweep(const Update pass, Index start, Index stop) {
  const Scratch<Floats> scores(pass.clusters);
  for (Index site = start; site < stop; site += kWidth) {
    pass.at(site, static_cast<int>(pass.clusters), scores.data());
  }
}

}  // namespace

bool ISA::spatial_pass(const char* name, const void* arguments, std::size_t bytes, Index start,
                       Index stop) {
  [[maybe_unused]] const FlushDenormals flush;
  const auto run = [&](const char* known, auto pass) {
    if (__builtin_strcmp(name, known) != 0 || bytes != sizeof pass) return false;
    __builtin_memcpy(&pass, arguments, sizeof pass);
    sweep(pass, start, stop);
    return true;
  };
  return run("spread", Spread{}) || run("collect", Collect{}) || run("despeckle", Despeckle{}) ||
         run("blur", Blur{}) || run("encode", Encode{}) || run("update", Update{}) ||
         run("table_costs", TableCosts{}) || run("sphere_costs", SphereCosts{}) ||
         run("gaussian_costs", GaussianCosts{});
}
