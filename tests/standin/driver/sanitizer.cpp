// Answers the calls that the compiler's sanitizers plant in a kernel. The usual run-time libraries
// would have to be preloaded into Python, and know nothing of blocks, warps and barriers.
#include <array>
#include <unordered_map>

#include "driver.h"

namespace standin {
namespace {

enum class Access { read, write, atomic };

// One byte's past within a launch. Warps run in turn, so its first and last reader stand for all.
struct History {
  Moment write, atomic, first_read, last_read;
};

constexpr size_t bytes_per_piece = 256;
std::unordered_map<uintptr_t, std::array<History, bytes_per_piece>> histories;
Span watched_shared;

bool races(Moment before, Moment now, bool is_shared) {
  if (!before.block) return false;
  if (before.block != now.block) return !is_shared;
  if (before.thread == now.thread || before.block_barriers != now.block_barriers) return false;
  return before.thread / warp_size != now.thread / warp_size ||
         before.warp_barriers == now.warp_barriers;
}

void record(History& past, Access access, Moment now, bool is_shared) {
  const auto check = [&](Moment before) {
    if (!races(before, now, is_shared)) return;
    stop_kernel(CUDA_ERROR_LAUNCH_FAILED,
                std::string("race on ") + (is_shared ? "shared" : "global") +
                    " memory with thread " + std::to_string(before.thread) + " of block " +
                    std::to_string(before.block - 1));
  };
  check(past.write);
  if (access != Access::atomic) check(past.atomic);
  if (access == Access::read) {
    if (!races(past.first_read, now, is_shared)) past.first_read = now;
    past.last_read = now;
    return;
  }
  check(past.first_read);
  check(past.last_read);
  (access == Access::write ? past.write : past.atomic) = now;
}

void watch(const void* address, size_t size, Access access) {
  const bool is_shared = watched_shared.holds(address, size);
  if (!is_shared && !is_near_device_memory(address)) return;  // A thread's own, or a constant.
  if (!is_shared && !is_device_memory(address, size)) {
    stop_kernel(CUDA_ERROR_ILLEGAL_ADDRESS, "access outside an allocation");
  }
  const Moment now = moment();
  for (uintptr_t byte = uintptr_t(address); byte < uintptr_t(address) + size; ++byte) {
    record(histories[byte / bytes_per_piece][byte % bytes_per_piece], access, now, is_shared);
  }
}

struct SourceLine {
  const char* file;
  uint32_t line;
};

[[noreturn]] void stop_at(const SourceLine* where, CUresult code, const std::string& fault) {
  stop_kernel(code, fault + " at " + where->file + ":" + std::to_string(where->line));
}

}  // namespace

void start_watching(Span shared) {
  histories.clear();
  watched_shared = shared;
}

void note_atomic(const void* address, size_t size) { watch(address, size, Access::atomic); }

}  // namespace standin

using namespace standin;

extern "C" {

// From -fsanitize=bounds-strict,alignment, which every module has.

void __ubsan_handle_out_of_bounds_abort(void* where, void*) {
  stop_at(static_cast<SourceLine*>(where), CUDA_ERROR_ILLEGAL_ADDRESS, "index outside an array");
}

void __ubsan_handle_type_mismatch_v1_abort(void* where, void*) {
  stop_at(static_cast<SourceLine*>(where), CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address");
}

// From -fsanitize=thread, which reports every load and store.

#define STANDIN_WATCH(size)                                                     \
  void __tsan_read##size(void* address) { watch(address, size, Access::read); } \
  void __tsan_write##size(void* address) { watch(address, size, Access::write); }

STANDIN_WATCH(1)
STANDIN_WATCH(2)
STANDIN_WATCH(4)
STANDIN_WATCH(8)
STANDIN_WATCH(16)

void __tsan_read_range(void* address, size_t size) { watch(address, size, Access::read); }
void __tsan_write_range(void* address, size_t size) { watch(address, size, Access::write); }
void __tsan_init() {}

}  // extern "C"
