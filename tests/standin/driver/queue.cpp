// Streams and events. Work runs in the order given, but only once the host waits for it, so a
// host that reads a result or refills a buffer without waiting gets wrong values, as on a GPU.
#include <chrono>
#include <deque>
#include <optional>
#include <set>
#include <utility>

#include "driver.h"

struct CUstream_st {};

struct CUevent_st {
  bool recorded = false;
  int waiting = 0;  // Records that are still in the queue.
  std::chrono::steady_clock::time_point reached;
};

namespace standin {
namespace {

std::deque<std::function<void()>> queue;
std::optional<Failure> unreported;
std::set<CUstream> streams;

void run_next() {
  const auto work = std::move(queue.front());
  queue.pop_front();
  try {
    work();
  } catch (const Failure& failure) {
    if (!unreported) unreported = failure;
  }
}

// A GPU's context is lost after a fault. This one recovers, so that one bad kernel fails one test.
void report_failure() {
  if (!unreported) return;
  run_queue();
  throw *std::exchange(unreported, std::nullopt);
}

}  // namespace

void enqueue(CUstream stream, std::function<void()> work) {
  require(!stream || streams.count(stream), CUDA_ERROR_INVALID_HANDLE, "no such stream");
  queue.push_back(std::move(work));
}

void run_queue() {
  while (!queue.empty()) run_next();
}

void synchronize() {
  run_queue();
  report_failure();
}

}  // namespace standin

using namespace standin;

CUresult cuCtxSynchronize() { return serve_in_context(synchronize); }
CUresult cuStreamSynchronize(CUstream) { return serve_in_context(synchronize); }
CUresult cuStreamQuery(CUstream) { return serve_in_context(synchronize); }

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return serve_in_context([&] { streams.insert(*stream = new CUstream_st); });
}

CUresult cuStreamDestroy(CUstream stream) {
  return serve_in_context([&] {
    require(streams.erase(stream), CUDA_ERROR_INVALID_HANDLE, "no such stream");
    delete stream;
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent, unsigned) {
  return serve_in_context([&] { enqueue(stream, [] {}); });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return serve_in_context([&] { *event = new CUevent_st; });
}

CUresult cuEventDestroy(CUevent event) {
  return serve_in_context([&] { enqueue(nullptr, [event] { delete event; }); });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return serve_in_context([&] {
    enqueue(stream, [event] {
      event->reached = std::chrono::steady_clock::now();
      --event->waiting;
    });
    event->recorded = true;
    ++event->waiting;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  return serve_in_context([&] {
    while (event->waiting) run_next();
    report_failure();
  });
}

CUresult cuEventQuery(CUevent event) { return cuEventSynchronize(event); }

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return serve_in_context([&] {
    require(start->recorded && end->recorded, CUDA_ERROR_INVALID_HANDLE,
            "an event was never recorded");
    require(!start->waiting && !end->waiting, CUDA_ERROR_NOT_READY,
            "nothing has waited for the events");
    *milliseconds = std::chrono::duration<float, std::milli>(end->reached - start->reached).count();
  });
}
