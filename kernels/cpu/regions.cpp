// The watershed of `--algo regions`: Meyer's flooding, with a queue for each of 256 levels.
#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "binding.h"

namespace {

class Flood {
 public:
  Flood(const std::uint8_t* levels, const bool* valid, const float* planes, int channels,
        std::int32_t* labels, Index height, Index width)
      : levels_(levels),
        planes_(planes),
        labels_(labels),
        channels_(channels),
        width_(width),
        size_(height * width),
        is_open_(valid, valid + size_) {}

  // Returns the number of basins. A piece that no seed can reach becomes one more.
  std::int32_t run() {
    std::int32_t count = 0;
    for (Index pixel = 0; pixel < size_; ++pixel) {
      count = std::max(count, labels_[pixel]);
      if (labels_[pixel] != 0) enqueue(pixel, 0);
    }
    drain();
    for (Index pixel = 0; pixel < size_; ++pixel) {
      if (!is_open_[pixel]) continue;
      labels_[pixel] = ++count;
      enqueue(pixel, 0);
      drain();
    }
    return count;
  }

 private:
  void enqueue(Index pixel, int level) {
    is_open_[pixel] = false;
    queues_[std::max<int>(level, levels_[pixel])].push_back(pixel);
  }

  void drain() {
    for (int level = 0; level < static_cast<int>(queues_.size()); ++level) {
      std::vector<Index>& queue = queues_[level];
      for (std::size_t next = 0; next < queue.size(); ++next) visit(queue[next], level);
      queue.clear();
    }
  }

  // A pixel joins the basin of its most similar neighbour, which puts a border on the very edge.
  void visit(Index pixel, int level) {
    const Index x = pixel % width_;
    const Index neighbours[] = {pixel - width_, x > 0 ? pixel - 1 : -1,
                                x + 1 < width_ ? pixel + 1 : -1, pixel + width_};
    float least = std::numeric_limits<float>::infinity();
    std::int32_t chosen = 0;
    for (const Index other : neighbours) {
      if (other < 0 || other >= size_) continue;
      if (is_open_[other]) {
        enqueue(other, level);
      } else if (labels_[other] != 0) {
        const float gap = squared_distance(pixel, other);
        if (chosen == 0 || gap < least) least = gap, chosen = labels_[other];
      }
    }
    if (labels_[pixel] == 0) labels_[pixel] = chosen;
  }

  float squared_distance(Index pixel, Index other) const {
    float sum = 0;
    for (int channel = 0; channel < channels_; ++channel) {
      const float difference = planes_[channel * size_ + pixel] - planes_[channel * size_ + other];
      sum += difference * difference;
    }
    return sum;
  }

  const std::uint8_t* levels_;
  const float* planes_;
  std::int32_t* labels_;
  int channels_;
  Index width_, size_;
  std::vector<std::uint8_t> is_open_;  // Valid, and not yet in a queue.
  std::array<std::vector<Index>, 256> queues_;
};

// Grows the seeds in `labels`, which are numbered from 1, over the valid pixels, lowest level
// first.
std::int32_t flood(In<std::uint8_t, nb::ndim<2>> levels, In<bool> valid,
                   In<float, nb::ndim<3>> planes, Out<std::int32_t> labels) {
  nb::gil_scoped_release release;
  return Flood(levels.data(), valid.data(), planes.data(), static_cast<int>(planes.shape(0)),
               labels.data(), levels.shape(0), levels.shape(1))
      .run();
}

}  // namespace

void bind_regions(nb::module_& module) { module.def("flood", &flood); }
