// target[i] = pass(i) for every site i, for each pass of planes.cuh and costs.cuh.
#include "../common/gpu.cuh"
#include "costs.cuh"
#include "planes.cuh"

namespace {

template <class Pass>
PER_SAMPLE void sweep(const Pass& pass, Index sites) {
  for (Index site = first_item(); site < sites; site += item_stride()) pass.at(site);
}

}  // namespace

extern "C" __global__ void spread(Spread pass) { sweep(pass, pass.layout.sites); }
extern "C" __global__ void collect(Collect pass) { sweep(pass, pass.layout.sites); }
extern "C" __global__ void despeckle(Despeckle pass) { sweep(pass, pass.sites); }
extern "C" __global__ void blur(Blur pass) { sweep(pass, pass.sites); }
extern "C" __global__ void encode(Encode pass) { sweep(pass, pass.sites); }
extern "C" __global__ void table_costs(TableCosts pass) { sweep(pass, pass.sites); }
extern "C" __global__ void sphere_costs(SphereCosts pass) { sweep(pass, pass.sites); }
extern "C" __global__ void gaussian_costs(GaussianCosts pass) { sweep(pass, pass.sites); }
