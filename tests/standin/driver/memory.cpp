// Device memory, pinned memory and the copies between them.
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>

#include "driver.h"

namespace standin {
namespace {

constexpr size_t page = 64 << 10;  // A multiple of every common page size.
constexpr size_t fence = 16 * page;
constexpr size_t vector_alignment = 16;
constexpr size_t margin = 256;
constexpr char margin_byte = char(0xFE);  // Unlike poison, so that copied poison shows too.

size_t round_up(size_t size, size_t step) { return (size + step - 1) / step * step; }

// The data ends as near to an unmapped fence as alignment allows, so that an overrun faults. A
// write to the few bytes between, or just before the data, spoils a margin.
struct Allocation {
  Span mapping, data;

  explicit Allocation(size_t size) {
    const size_t usable = round_up(size + vector_alignment + margin, page);
    mapping.size = fence + usable + fence;
    void* start = mmap(nullptr, mapping.size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(start != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    mapping.start = static_cast<char*>(start);
    mprotect(mapping.start + fence, usable, PROT_READ | PROT_WRITE);
    data = {end() - round_up(size, vector_alignment), size};
    std::fill(data.start - margin, data.start, margin_byte);
    std::memset(data.start, poison, size);
    std::fill(data.start + size, end(), margin_byte);
  }

  char* end() const { return mapping.start + mapping.size - fence; }

  bool has_intact_margins() const {
    const auto intact = [](char byte) { return byte == margin_byte; };
    return std::all_of(data.start - margin, data.start, intact) &&
           std::all_of(data.start + data.size, end(), intact);
  }
};

// Both are keyed so that lower_bound finds the last entry that starts at or before an address.
std::map<const void*, Allocation, std::greater<>> allocations;
std::map<const void*, Span, std::greater<>> pinned;
size_t used_memory = 0;

const Allocation* allocation_near(const void* address) {
  const auto found = allocations.lower_bound(address);
  const bool near = found != allocations.end() && found->second.mapping.holds(address, 1);
  return near ? &found->second : nullptr;
}

bool is_pinned(const void* address, size_t bytes) {
  const auto found = pinned.lower_bound(address);
  return found != pinned.end() && found->second.holds(address, bytes);
}

size_t free_memory() { return total_memory() - std::min(used_memory, total_memory()); }

char* on_device(CUdeviceptr pointer, size_t bytes) {
  char* address = reinterpret_cast<char*>(pointer);
  require(bytes == 0 || is_device_memory(address, bytes), CUDA_ERROR_INVALID_VALUE,
          "the range is outside every allocation");
  return address;
}

void copy(void* to, const void* from, size_t bytes, CUstream stream, bool wait) {
  enqueue(stream, [=] { std::memmove(to, from, bytes); });
  if (wait) synchronize();
}

template <class T>
CUresult fill(CUdeviceptr pointer, T value, size_t count, CUstream stream) {
  return serve_in_context([&] {
    require(pointer % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
    T* start = reinterpret_cast<T*>(on_device(pointer, count * sizeof(T)));
    enqueue(stream, [=] { std::fill_n(start, count, value); });
  });
}

void unpin(void* address) {
  run_queue();
  require(pinned.erase(address), CUDA_ERROR_INVALID_VALUE, "the memory is not pinned");
}

}  // namespace

size_t total_memory() { return setting("FCMSEG_STANDIN_MEMORY", 2LL << 30); }

bool is_device_memory(const void* address, size_t bytes) {
  const Allocation* allocation = allocation_near(address);
  return allocation && allocation->data.holds(address, bytes);
}

bool is_near_device_memory(const void* address) { return allocation_near(address); }

void check_margins(const char* kernel) {
  for (const auto& [start, allocation] : allocations) {
    if (allocation.has_intact_margins()) continue;
    const Span data = allocation.data;
    std::fill(data.start - margin, data.start, margin_byte);
    std::fill(data.start + data.size, allocation.end(), margin_byte);
    throw Failure{CUDA_ERROR_ILLEGAL_ADDRESS, kernel + (": write outside an allocation of " +
                                                        std::to_string(data.size) + " bytes")};
  }
}

}  // namespace standin

using namespace standin;

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return serve_in_context([&] {
    *free = free_memory();
    *total = total_memory();
  });
}

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t bytes) {
  return serve_in_context([&] {
    require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "an allocation cannot be empty");
    require(bytes <= free_memory(), CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    const Allocation allocation(bytes);
    allocations.emplace(allocation.mapping.start, allocation);
    used_memory += bytes;
    *pointer = reinterpret_cast<CUdeviceptr>(allocation.data.start);
  });
}

CUresult cuMemFree(CUdeviceptr pointer) {
  return serve_in_context([&] {
    run_queue();
    const char* address = reinterpret_cast<char*>(pointer);
    const Allocation* allocation = allocation_near(address);
    require(allocation && allocation->data.start == address, CUDA_ERROR_INVALID_VALUE,
            "no allocation starts here");
    const Span mapping = allocation->mapping;
    used_memory -= allocation->data.size;
    allocations.erase(mapping.start);
    munmap(mapping.start, mapping.size);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
  return serve([&] {
    require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED,
            "the stand-in lacks this attribute");
    on_device(pointer, 1);
    *static_cast<int*>(value) = 0;
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return serve_in_context([&] {
    *address = std::malloc(bytes);
    require(*address, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    pinned[*address] = {static_cast<char*>(std::memset(*address, poison, bytes)), bytes};
  });
}

CUresult cuMemFreeHost(void* address) {
  return serve_in_context([&] {
    unpin(address);
    std::free(address);
  });
}

CUresult cuMemHostRegister(void* address, size_t bytes, unsigned) {
  return serve_in_context([&] {
    require(!is_pinned(address, 1), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
            "the memory is pinned already");
    pinned[address] = {static_cast<char*>(address), bytes};
  });
}

CUresult cuMemHostUnregister(void* address) {
  return serve_in_context([&] { unpin(address); });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return serve_in_context([&] { copy(on_device(to, bytes), from, bytes, nullptr, true); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return serve_in_context([&] { copy(to, on_device(from, bytes), bytes, nullptr, true); });
}

// Only pinned memory is copied behind the host's back.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return serve_in_context(
      [&] { copy(on_device(to, bytes), from, bytes, stream, !is_pinned(from, bytes)); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return serve_in_context(
      [&] { copy(to, on_device(from, bytes), bytes, stream, !is_pinned(to, bytes)); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return serve_in_context(
      [&] { copy(on_device(to, bytes), on_device(from, bytes), bytes, stream, false); });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(to, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill(to, value, count, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  return fill(to, value, count, stream);
}
