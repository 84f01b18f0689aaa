// Errors, the device and its primary context.
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "driver.h"

namespace standin {
namespace {

std::mutex driver_lock;
pid_t initialised_in = 0;
int context_users = 0;
const CUcontext primary_context = reinterpret_cast<CUcontext>(&context_users);
thread_local int context_depth = 0;
thread_local char last_reason[512] = "unknown error";

int device_count() { return setting("FCMSEG_STANDIN_NO_DEVICE", 0) ? 0 : 1; }

CUresult refuse(CUresult code, const char* reason) {
  std::snprintf(last_reason, sizeof last_reason, "%s", reason);
  return code;
}

void require_device(CUdevice device) {
  require(device >= 0 && device < device_count(), CUDA_ERROR_INVALID_DEVICE,
          "invalid device ordinal");
}

int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    // Few multiprocessors keep grids small.
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return 2;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return 7;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      return 5;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE:
      return 1;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
      return warp_size;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return max_block_size;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
      return 16;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
      return INT32_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
      return UINT16_MAX;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
      return max_shared_bytes;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
      return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
      return 1 << 20;
    default:
      throw Failure{CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this attribute"};
  }
}

}  // namespace

void require(bool condition, CUresult code, const char* reason) {
  if (!condition) throw Failure{code, reason};
}

// Read at each use, so that a test can change a switch within its process.
long long setting(const char* name, long long fallback) {
  const char* text = std::getenv(name);
  return text && *text ? std::atoll(text) : fallback;
}

CUresult serve(const std::function<void()>& body) {
  if (initialised_in != getpid()) {
    return refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called, or only before a fork");
  }
  const std::lock_guard hold(driver_lock);
  try {
    body();
    return CUDA_SUCCESS;
  } catch (const Failure& failure) {
    return refuse(failure.code, failure.reason.c_str());
  }
}

CUresult serve_in_context(const std::function<void()>& body) {
  return serve([&] {
    require(context_depth > 0 && context_users > 0, CUDA_ERROR_INVALID_CONTEXT,
            "this thread has no current context");
    body();
  });
}

}  // namespace standin

using namespace standin;

// The generated stubs for all other entry points end here.
extern "C" CUresult standin_not_supported() {
  return refuse(CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this call");
}

// The reason for this thread's last failure says more than a fixed text for its code would.
CUresult cuGetErrorString(CUresult, const char** text) {
  *text = last_reason;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) {
  if (!device_count()) return refuse(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
  if (!initialised_in) initialised_in = getpid();
  return serve([] {});
}

CUresult cuDeviceGetCount(int* count) {
  return serve([&] { *count = device_count(); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return serve([&] {
    require_device(ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetName(char* name, int size, CUdevice) {
  return serve([&] { std::snprintf(name, size, "stand-in on the CPU, not a GPU"); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return serve([&] { *bytes = total_memory(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  return serve([&] { *value = attribute_value(attribute); });
}

CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) {
  return serve([&] {
    *major = attribute_value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    *minor = attribute_value(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return serve([&] {
    require_device(device);
    ++context_users;
    *context = primary_context;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  return serve([] {
    require(context_users > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
    --context_users;
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return serve([&] {
    require(context == primary_context, CUDA_ERROR_INVALID_CONTEXT, "no such context");
    ++context_depth;
  });
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  return serve([&] {
    require(context_depth > 0, CUDA_ERROR_INVALID_CONTEXT, "there is no context to pop");
    --context_depth;
    if (context) *context = primary_context;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return serve_in_context([&] { *device = 0; });
}
