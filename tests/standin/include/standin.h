// What a compiled module and the stand-in driver know of each other.
#pragma once

#include <cstddef>
#include <cstdint>

namespace standin {

constexpr unsigned warp_size = 32;
constexpr unsigned max_block_size = 1024;

struct Index {
  unsigned x, y, z;
};

struct Parameter {
  size_t size, alignment;
  bool is_pointer;
};

// A module exports one of these for each kernel, as standin_kernel_NAME.
struct Kernel {
  const char* name;
  void (*call)(void* const* arguments);
  const Parameter* parameters;
  size_t parameter_count;
  unsigned launch_bound;
  bool flushes_subnormals;
  void (*touch_shared_memory)();  // Makes the loader allocate it for the calling host thread.
};

enum class Collective { sync, shuffle, vote, match };

// What the lanes that met in a collective brought to it.
struct Exchange {
  const uint64_t* values;
  unsigned lanes;
};

void sync_block();
Exchange sync_warp(Collective collective, unsigned mask, uint64_t value);
void note_atomic(const void* address, size_t size);

extern unsigned lane;

}  // namespace standin

extern standin::Index threadIdx, blockIdx, blockDim, gridDim;
