// What the parts of the stand-in driver share.
#pragma once

#include <cuda.h>

#include <functional>
#include <string>

#include "../include/standin.h"

namespace standin {

constexpr int poison = 0xFF;  // As a float a NaN, as an index far out of range.
constexpr size_t max_shared_bytes = 48 << 10;

struct Span {
  char* start = nullptr;
  size_t size = 0;

  bool holds(const void* address, size_t bytes) const {
    const size_t offset = uintptr_t(address) - uintptr_t(start);
    return offset <= size && bytes <= size - offset;
  }
};

// context.cpp

struct Failure {
  CUresult code;
  std::string reason;
};

void require(bool condition, CUresult code, const char* reason);
long long setting(const char* name, long long fallback);

// Runs the body of an entry point, one at a time, and turns a Failure into its code.
CUresult serve(const std::function<void()>& body);
CUresult serve_in_context(const std::function<void()>& body);

// queue.cpp

void enqueue(CUstream stream, std::function<void()> work);
void run_queue();    // Keeps a failure for the next synchronize().
void synchronize();  // Throws it.

// memory.cpp

size_t total_memory();
bool is_device_memory(const void* address, size_t bytes);
bool is_near_device_memory(const void* address);
void check_margins(const char* kernel);

// fibers.cpp

struct Launch {
  const Kernel* kernel;
  Index grid, block;
  void* const* arguments;
  Span shared;
  unsigned long long serial;  // How often this kernel was launched before.
};

// How far the running thread has come, counted in what orders its memory accesses.
struct Moment {
  uint32_t block;  // From 1.
  uint32_t block_barriers;
  uint32_t warp_barriers;
  uint32_t thread;
};

void run_grid(const Launch& launch);
Moment moment();
[[noreturn]] void stop_kernel(CUresult code, const std::string& reason);

// sanitizer.cpp

void start_watching(Span shared);

}  // namespace standin
