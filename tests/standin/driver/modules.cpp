// Loading modules, and checking a launch before it is queued.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "driver.h"

struct CUfunc_st {
  CUmodule module;
  const standin::Kernel* kernel;
  unsigned long long launches = 0;
};

struct CUmod_st {
  void* library;
  size_t shared_bytes;
  std::map<std::string, CUfunc_st> functions;
};

namespace standin {
namespace {

constexpr size_t max_parameter_bytes = 32764;
long long launches_in_process = 0;

// The stand-in's "cubin" is a shared library for the host. The loader wants it as a file.
void* open_library(const ElfW(Ehdr) * header) {
  const ssize_t size = header->e_shoff + header->e_shnum * header->e_shentsize;
  const char* folder = std::getenv("TMPDIR");
  std::string path = std::string(folder ? folder : "/tmp") + "/standin-XXXXXX";
  const int file = mkstemp(path.data());
  require(file >= 0, CUDA_ERROR_OPERATING_SYSTEM, "the temporary folder cannot be written");
  const bool written = write(file, header, size) == size;
  close(file);
  void* library = written ? dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) : nullptr;
  unlink(path.c_str());
  if (!library) throw Failure{CUDA_ERROR_INVALID_IMAGE, written ? dlerror() : "cut short"};
  return library;
}

size_t thread_local_bytes(const ElfW(Ehdr) * header) {
  const auto* segments =
      reinterpret_cast<const ElfW(Phdr)*>(reinterpret_cast<const char*>(header) + header->e_phoff);
  for (int i = 0; i < header->e_phnum; ++i) {
    if (segments[i].p_type == PT_TLS) return segments[i].p_memsz;
  }
  return 0;
}

Span shared_memory(CUfunction function) {
  function->kernel->touch_shared_memory();
  void* start = nullptr;
  dlinfo(function->module->library, RTLD_DI_TLS_DATA, &start);
  return {static_cast<char*>(start), function->module->shared_bytes};
}

void check_shape(const Kernel& kernel, Index grid, Index block) {
  require(grid.x && grid.y && grid.z && block.x && block.y && block.z, CUDA_ERROR_INVALID_VALUE,
          "the grid or the block is empty");
  require(grid.x <= INT32_MAX && grid.y <= UINT16_MAX && grid.z <= UINT16_MAX,
          CUDA_ERROR_INVALID_VALUE, "the grid is too large");
  require(uint64_t{block.x} * block.y * block.z <= kernel.launch_bound && block.z <= 64,
          CUDA_ERROR_INVALID_VALUE, "the block is larger than the kernel's launch bound");
}

// A copy of a launch's arguments, laid out as the kernel's signature demands.
class Arguments {
 public:
  Arguments(const Kernel& kernel, void** extra) {
    require(extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER &&
                extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE,
            CUDA_ERROR_NOT_SUPPORTED, "the stand-in takes arguments in one buffer only");
    const size_t given = *static_cast<size_t*>(extra[3]);
    const size_t needed = lay_out(kernel);
    if (given != needed || given > max_parameter_bytes) {
      throw Failure{CUDA_ERROR_INVALID_VALUE,
                    std::string(kernel.name) + " takes " + std::to_string(needed) +
                        " bytes of parameters, not " + std::to_string(given)};
    }
    bytes_.assign(static_cast<char*>(extra[1]), static_cast<char*>(extra[1]) + given);
    for (size_t i = 0; i < offsets_.size(); ++i) {
      if (!kernel.parameters[i].is_pointer) continue;
      const void* pointer = *reinterpret_cast<void**>(&bytes_[offsets_[i]]);
      require(!pointer || is_device_memory(pointer, 0), CUDA_ERROR_ILLEGAL_ADDRESS,
              "a pointer argument is outside every allocation");
    }
  }

  std::vector<void*> addresses() {
    std::vector<void*> addresses;
    for (const size_t offset : offsets_) addresses.push_back(&bytes_[offset]);
    return addresses;
  }

 private:
  size_t lay_out(const Kernel& kernel) {
    size_t end = 0;
    for (size_t i = 0; i < kernel.parameter_count; ++i) {
      const Parameter& parameter = kernel.parameters[i];
      offsets_.push_back((end + parameter.alignment - 1) & -parameter.alignment);
      end = offsets_.back() + parameter.size;
    }
    return end;
  }

  std::vector<char> bytes_;
  std::vector<size_t> offsets_;
};

}  // namespace
}  // namespace standin

using namespace standin;

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned option_count,
                            CUjit_option* options, void** values) {
  for (unsigned i = 0; i < option_count; ++i) {
    const bool is_log_size = options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
                             options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    if (is_log_size) values[i] = nullptr;
  }
  return serve_in_context([&] {
    const auto* header = static_cast<const ElfW(Ehdr)*>(image);
    require(
        !std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) && header->e_type == ET_DYN,
        CUDA_ERROR_INVALID_IMAGE, "the image was not made by the stand-in NVRTC");
    *module = new CUmod_st{open_library(header), thread_local_bytes(header), {}};
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return serve_in_context([&] {
    run_queue();
    dlclose(module->library);
    delete module;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return serve_in_context([&] {
    const void* kernel = dlsym(module->library, (std::string("standin_kernel_") + name).c_str());
    require(kernel, CUDA_ERROR_NOT_FOUND, "named symbol not found");
    const CUfunc_st found{module, static_cast<const Kernel*>(kernel)};
    *function = &module->functions.emplace(name, found).first->second;
  });
}

// Only the real compiler knows a kernel's resources: these figures are merely plausible.
CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return serve_in_context([&] {
    const std::map<CUfunction_attribute, size_t> values = {
        {CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function->kernel->launch_bound},
        {CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
         std::min(function->module->shared_bytes, max_shared_bytes)},
        {CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, 0},
        {CU_FUNC_ATTRIBUTE_NUM_REGS, 64}};
    require(values.count(attribute), CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks this attribute");
    *value = values.at(attribute);
  });
}

// PyCUDA calls this before each launch, to which it passes the shape again.
CUresult cuFuncSetBlockShape(CUfunction function, int x, int y, int z) {
  return serve_in_context(
      [&] { check_shape(*function->kernel, {1, 1, 1}, {unsigned(x), unsigned(y), unsigned(z)}); });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void**, void** extra) {
  return serve_in_context([&] {
    const Index grid{grid_x, grid_y, grid_z}, block{block_x, block_y, block_z};
    const Kernel* kernel = function->kernel;
    check_shape(*kernel, grid, block);
    require(!shared_bytes, CUDA_ERROR_NOT_SUPPORTED, "the stand-in lacks dynamic shared memory");
    const long long first_to_fail = setting("FCMSEG_STANDIN_FAIL_LAUNCH", 0);
    ++launches_in_process;
    require(!first_to_fail || launches_in_process < first_to_fail, CUDA_ERROR_LAUNCH_FAILED,
            "unspecified launch failure");
    enqueue(stream, [=, arguments = Arguments(*kernel, extra)]() mutable {
      const std::vector<void*> addresses = arguments.addresses();
      run_grid(
          {kernel, grid, block, addresses.data(), shared_memory(function), function->launches++});
      check_margins(kernel->name);
    });
  });
}
