// Small kernels, sound and faulty, that show what the stand-in does and what it catches.
#include <cstdint>

constexpr unsigned all_lanes = 0xFFFFFFFF;
constexpr int block_size = 64;

struct Line {
  float slope;
  double offset;
};

template <class T>
__device__ __forceinline__ T* scratch() {
  __shared__ T values[block_size];
  return values;
}

extern "C" __global__ void __launch_bounds__(2 * (block_size), 1)
    apply_line(int count, const __grid_constant__ Line line, float* __restrict__ values) {
  const int i = (blockIdx.y * gridDim.x + blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) values[i] = line.slope * __ldg(values + i) + line.offset + EXTRA;
}

extern "C" __global__ void collectives(unsigned* out) {
  const unsigned lane = threadIdx.x % warpSize;
  out += 7 * threadIdx.x;
  out[0] = __shfl_down_sync(all_lanes, threadIdx.x, 3);
  out[1] = __shfl_up_sync(all_lanes, threadIdx.x, 3, 8);
  out[2] = __shfl_xor_sync(all_lanes, double(threadIdx.x), 5);
  out[3] = __shfl_sync(all_lanes, threadIdx.x, 2, 16);
  out[4] = __ballot_sync(all_lanes, lane < 3);
  const unsigned peers = __match_any_sync(all_lanes, lane % 2);
  out[5] = peers;
  out[6] = __shfl_sync(peers, threadIdx.x, __ffs(peers) - 1);
}

// Mirrors a block's values twice through shared memory. `omitted` names a barrier to leave out.
extern "C" __global__ void mirror_twice(int* values, int omitted) {
  int* shared = scratch<int>();
  values += blockIdx.x * block_size;
  shared[threadIdx.x] = values[threadIdx.x];
  if (omitted != 1) __syncthreads();
  const int mirrored = shared[block_size - 1 - threadIdx.x];
  if (omitted != 2) __syncthreads();
  shared[threadIdx.x] = mirrored;
  __syncthreads();
  values[threadIdx.x] = shared[block_size - 1 - threadIdx.x];
}

// Lacks a barrier, but gets away with it whenever thread 0 runs first.
extern "C" __global__ void broadcast(int* out) {
  static __shared__ int value;
  if (threadIdx.x == 0) value = 7;
  out[blockIdx.x * blockDim.x + threadIdx.x] = value;
}

extern "C" __global__ void swap_neighbours(int* out, int sync) {
  int* shared = scratch<int>();
  shared[threadIdx.x] = threadIdx.x;
  if (sync) __syncwarp();
  out[threadIdx.x] = shared[threadIdx.x ^ 1];
}

extern "C" __global__ void read_fresh_shared(float* out) {
  out[blockIdx.x] = scratch<float>()[0];
  scratch<float>()[0] = 1;
}

extern "C" __global__ void count(unsigned* total, int atomic) {
  if (atomic) {
    atomicAdd(total, 1);
  } else {
    *total += 1;
  }
}

extern "C" __global__ void copy_byte(uint8_t* bytes, int to, int from) {
  bytes[to] = bytes[from] + 1;
}

extern "C" __global__ void index_shared(int* out, int index) {
  __shared__ int values[4];
  values[index] = index;
  *out = values[0];
}

extern "C" __global__ void load_vector(float* values, int offset) {
  values[0] = reinterpret_cast<const float4*>(values + offset)->w;
}

extern "C" __global__ void deadlock(int* out) {
  if (threadIdx.x % 2) *out = __shfl_down_sync(all_lanes, 1, 1);
  __syncthreads();
}
