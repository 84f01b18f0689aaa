// The GPU's lane, one float a thread, and the warp-level sum.
//
// The constants in capitals, here and in the kernels, come from fcmseg/backends/cuda/kernels.py.
#pragma once

#define PER_SAMPLE __device__ __forceinline__
// An array stays in registers only if the loops that index it are unrolled.
#define GPU_UNROLL _Pragma("unroll")
#define UNROLL GPU_UNROLL
#define EACH_VECTOR(count) for (int v = 0; v < (count); ++v)
// Lets a kernel refer to a parameter without copying it. Pascal lacks this.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

namespace {

using Index = long long;

constexpr int kWarp = WARP;
constexpr int kThreads = THREADS;  // A block's.
constexpr unsigned kAllLanes = 0xffffffffu;

// The approximate intrinsics are good to about 2 ulp, and up to nine times fewer instructions.
PER_SAMPLE float lesser(float a, float b) { return fminf(a, b); }
PER_SAMPLE float reciprocal(float x) { return __fdividef(1.0f, x); }
PER_SAMPLE float log_2(float x) { return __log2f(x); }
PER_SAMPLE float exp_2(float x) { return exp2f(x); }

PER_SAMPLE Index first_item() { return Index{blockIdx.x} * blockDim.x + threadIdx.x; }
PER_SAMPLE Index item_stride() { return Index{gridDim.x} * blockDim.x; }
// A stride through samples' values that keeps a thread to one channel. Threads beyond it are idle.
PER_SAMPLE Index channel_stride(int channels) { return item_stride() / channels * channels; }

// Counts a thread's run of one key with one call of add(key, length). With an atomic for each, a
// flat image would queue them all at one address.
struct Tally {
  unsigned key = 0, length = 0;

  template <class Add>
  PER_SAMPLE void count(unsigned next, Add add) {
    if (next != key) end(add);
    key = next;
    ++length;
  }

  template <class Add>
  PER_SAMPLE void end(Add add) {
    if (length != 0) add(key, length);
    length = 0;
  }
};

// Every lane of the warp must call it. The first `Apart` lanes each get the sum over the lanes that
// are a multiple of that further on, added in a fixed order.
template <int Apart = 1, class Number>
PER_SAMPLE Number warp_sum(Number value) {
#pragma unroll
  for (int step = kWarp / 2; step >= Apart; step /= 2) {
    value += __shfl_down_sync(kAllLanes, value, step);
  }
  return value;
}

}  // namespace
