// For each class k and channel: sum(1), sum(e) and sum(e^2) over the samples labelled k, in
// float64, where e = (value - reference_k) * scale.
//
// Compiled with VALUE, CHANNELS and LABEL (the labels' type). A thread keeps to one channel, and a
// launch to the few classes whose sums fit in shared memory.
#include "gpu.cuh"
#include "rows.cuh"

namespace {

using Value = VALUE;
using Label = LABEL;
constexpr int kChannels = CHANNELS;
constexpr int kClasses = MOMENT_CLASSES;
constexpr int kColumns = 1 + 2 * kChannels;
// Values that a thread loads before it uses any, so that the memory is kept busy.
constexpr int kAhead = 8;

}  // namespace

// For labels from `first_label` on, whose rows `references` starts with. Each block writes one row
// of partial sums, kClasses by kColumns, for reduction.cu to add.
extern "C" __global__ void __launch_bounds__(kThreads)
    class_moments(const Value* __restrict__ values, const Label* __restrict__ labels, Index count,
                  int first_label, const double* __restrict__ references, double scale,
                  double* __restrict__ partials) {
  __shared__ double sums[kClasses][3][kThreads];
  for (auto& powers : sums) {
    for (auto& column : powers) column[threadIdx.x] = 0.0;
  }

  const int channel = first_item() % kChannels;
  const Index rows_apart = channel_stride(kChannels) / kChannels;
  const Index first_row = first_item() / kChannels;
  for (Index row = first_row; first_row < rows_apart && row < count; row += kAhead * rows_apart) {
    Value value[kAhead];
    unsigned place[kAhead];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      const Index at = row + k * rows_apart;
      place[k] = at < count ? labels[at] - first_label : kClasses;
      value[k] = place[k] < kClasses ? values[at * kChannels + channel] : Value{};
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      if (place[k] >= kClasses) continue;
      const double reference = references[place[k] * kChannels + channel];
      sums[place[k]][0][threadIdx.x] += 1.0;
      add_moments(value[k], reference, scale, 1.0, sums[place[k]][1][threadIdx.x],
                  sums[place[k]][2][threadIdx.x]);
    }
  }
  __syncthreads();

  const int first_channel = Index{blockIdx.x} * kThreads % kChannels;
  for (int slot = threadIdx.x; slot < kClasses * kColumns; slot += kThreads) {
    const int column = slot % kColumns;
    const int power = (column + kChannels - 1) / kChannels;
    const int wanted = column == 0 ? 0 : (column - 1) % kChannels;
    double sum = 0.0;
    for (int thread = (wanted + kChannels - first_channel) % kChannels; thread < kThreads;
         thread += kChannels) {
      sum += sums[slot / kColumns][power][thread];
    }
    partials[Index{blockIdx.x} * kClasses * kColumns + slot] = sum;
  }
}
