// Runs a grid: blocks in turn, one fiber for each thread. Each warp runs as far as it can before
// the next one starts, which is the schedule that a missing barrier is least likely to survive.
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <utility>

#include "driver.h"

standin::Index threadIdx, blockIdx, blockDim, gridDim;
unsigned standin::lane;

namespace standin {
namespace {

constexpr size_t stack_bytes = 512 << 10;  // A GPU thread's limit on local memory.
constexpr size_t stack_stagger = 448;      // Keeps the stacks' tops in different cache sets.

using Continuation = void* [5];
enum class State { ready, at_block_barrier, at_collective, finished };

struct Fiber {
  Continuation continuation;
  bool started;  // It then waits, between kernels, in run_fiber's loop.
  char* stack;
  Index index;
  State state;
  Collective collective;
  unsigned mask;
  uint64_t value;
  unsigned lanes_met;
  uint32_t warp_barriers;
};

Fiber fibers[max_block_size];
Fiber* running;
Continuation scheduler;
uint64_t exchanged[warp_size];
const Launch* current;
uint32_t blocks_begun, block_barriers;
std::optional<Failure> stopped;

// The compiler's own jumps make no system call, unlike swapcontext. They must not share a function.
[[noreturn, gnu::noinline]] void jump(Continuation to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void pause_at(State state) {
  running->state = state;
  if (!__builtin_setjmp(running->continuation)) jump(scheduler);
}

void run_fiber() {
  for (;;) {
    current->kernel->call(current->arguments);
    pause_at(State::finished);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  if (!fiber.stack) {
    fiber.stack = static_cast<char*>(mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0));
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fiber.stack, 0, stack_bytes - (&fiber - fibers) % 128 * stack_stagger};
  context.uc_link = nullptr;
  makecontext(&context, run_fiber, 0);
  fiber.started = true;
  setcontext(&context);
}

[[gnu::noinline]] void switch_to(Fiber& fiber) {
  if (__builtin_setjmp(scheduler)) return;
  if (fiber.started) jump(fiber.continuation);
  start(fiber);
}

void resume(Fiber& fiber) {
  running = &fiber;
  threadIdx = fiber.index;
  lane = (&fiber - fibers) % warp_size;
  switch_to(fiber);
  running = nullptr;
  if (stopped) throw *std::exchange(stopped, std::nullopt);
}

// Lets the lanes of `first`'s collective go on if all that it names, and that still run, are there.
bool complete_collective(Fiber* warp, unsigned size, const Fiber& first) {
  unsigned lanes = 0;
  for (unsigned i = 0; i < size; ++i) {
    const Fiber& fiber = warp[i];
    if (!(first.mask >> i & 1) || fiber.state == State::finished) continue;
    if (fiber.state != State::at_collective || fiber.mask != first.mask ||
        fiber.collective != first.collective) {
      return false;
    }
    lanes |= 1u << i;
  }
  for (unsigned i = 0; i < size; ++i) {
    if (!(lanes >> i & 1)) continue;
    exchanged[i] = warp[i].value;
    warp[i].lanes_met = lanes;
    warp[i].warp_barriers += first.collective == Collective::sync;
    warp[i].state = State::ready;
  }
  return true;
}

void run_warp(Fiber* warp, unsigned size, bool reversed) {
  for (bool moved = true; moved;) {
    for (unsigned i = 0; i < size; ++i) {
      Fiber& fiber = warp[reversed ? size - 1 - i : i];
      if (fiber.state == State::ready) resume(fiber);
    }
    moved = false;
    for (unsigned i = 0; i < size; ++i) {
      if (warp[i].state == State::at_collective) moved |= complete_collective(warp, size, warp[i]);
    }
  }
}

// Returns whether any thread was waiting.
bool complete_block_barrier(unsigned size) {
  bool waiting = false;
  for (unsigned i = 0; i < size; ++i) {
    if (fibers[i].state == State::at_collective) {
      throw Failure{CUDA_ERROR_LAUNCH_TIMEOUT, std::string(current->kernel->name) +
                                                   ": deadlock: thread " + std::to_string(i) +
                                                   " waits for lanes that do not come"};
    }
    if (fibers[i].state == State::finished) continue;
    fibers[i].state = State::ready;
    fibers[i].warp_barriers = 0;
    waiting = true;
  }
  ++block_barriers;
  return waiting;
}

void run_block(bool reversed) {
  const unsigned size = blockDim.x * blockDim.y * blockDim.z;
  const unsigned warps = (size + warp_size - 1) / warp_size;
  for (unsigned i = 0; i < size; ++i) {
    fibers[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
    fibers[i].state = State::ready;
    fibers[i].warp_barriers = 0;
  }
  std::memset(current->shared.start, poison, current->shared.size);
  ++blocks_begun;
  do {
    for (unsigned i = 0; i < warps; ++i) {
      const unsigned first = (reversed ? warps - 1 - i : i) * warp_size;
      run_warp(fibers + first, std::min(warp_size, size - first), reversed);
    }
  } while (complete_block_barrier(size));
}

// Some races show in one direction only, so by default blocks and launches take turns.
bool runs_reversed() {
  return setting("FCMSEG_STANDIN_REVERSE", (current->serial + blocks_begun) % 2);
}

// While it lives, a stray access ends the kernel and not the process.
class FaultTrap {
 public:
  FaultTrap() {
    owner_ = pthread_self();
    struct sigaction action = {};
    action.sa_handler = on_fault;
    action.sa_flags = SA_NODEFER;
    sigaction(SIGSEGV, &action, &previous_);
  }
  ~FaultTrap() { sigaction(SIGSEGV, &previous_, nullptr); }

 private:
  static void on_fault(int) {
    if (running && pthread_equal(pthread_self(), owner_)) {
      stop_kernel(CUDA_ERROR_ILLEGAL_ADDRESS, "access outside an allocation");
    }
    sigaction(SIGSEGV, &previous_, nullptr);  // Not a kernel's fault: let it strike again.
  }

  static inline pthread_t owner_;
  static inline struct sigaction previous_;
};

// While it lives, subnormals are zero if the kernel was compiled with -ftz=true (on x86 only).
class FloatMode {
 public:
  explicit FloatMode([[maybe_unused]] bool flushes_subnormals) {
    std::fegetenv(&previous_);
#ifdef __x86_64__
    constexpr unsigned flush_inputs_and_results = 0x8040;
    if (flushes_subnormals)
      __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | flush_inputs_and_results);
#endif
  }
  ~FloatMode() { std::fesetenv(&previous_); }

 private:
  std::fenv_t previous_;
};

}  // namespace

void run_grid(const Launch& launch) {
  const FaultTrap trap;
  const FloatMode mode(launch.kernel->flushes_subnormals);
  current = &launch;
  gridDim = launch.grid;
  blockDim = launch.block;
  blocks_begun = 0;
  start_watching(launch.shared);
  try {
    for (blockIdx.z = 0; blockIdx.z < gridDim.z; ++blockIdx.z) {
      for (blockIdx.y = 0; blockIdx.y < gridDim.y; ++blockIdx.y) {
        for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) run_block(runs_reversed());
      }
    }
  } catch (const Failure&) {
    for (Fiber& fiber : fibers) fiber.started = false;  // They are stuck inside the kernel.
    throw;
  }
}

Moment moment() {
  return {blocks_begun, block_barriers, running->warp_barriers, uint32_t(running - fibers)};
}

void stop_kernel(CUresult code, const std::string& reason) {
  stopped = Failure{code, std::string(current->kernel->name) + ": " + reason + ", in thread " +
                              std::to_string(running - fibers) + " of block " +
                              std::to_string(blocks_begun - 1)};
  jump(scheduler);
}

void sync_block() { pause_at(State::at_block_barrier); }

Exchange sync_warp(Collective collective, unsigned mask, uint64_t value) {
  if (!(mask >> lane & 1)) stop_kernel(CUDA_ERROR_ILLEGAL_INSTRUCTION, "the mask omits its caller");
  running->collective = collective;
  running->mask = mask;
  running->value = value;
  pause_at(State::at_collective);
  return {exchanged, running->lanes_met};
}

}  // namespace standin
