// One step of mean_field.cuh at every site. Compiled with CLUSTERS and GROUP_SITES.
#include "../common/gpu.cuh"
#include "mean_field.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) update(Update pass) {
  for (Index site = kWidth * first_item(); site < pass.sites; site += kWidth * item_stride()) {
    Floats scores[CLUSTERS];
    pass.at(site, CLUSTERS, scores);
  }
}
