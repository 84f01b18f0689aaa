// Collapses pixels to their distinct values, and spreads labels back from those to the pixels.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <stdexcept>

#include "binding.h"
#include "lane.h"
// The lane's functions come first.
#include "../row_hash.cuh"

using namespace nb::literals;

namespace {

// Calls work(pixels, channels) with the pixels' unsigned type and a constant channel count.
template <class Work>
void with_key_layout(const Rows& pixels, Work work) {
  const auto* bytes = static_cast<const std::uint8_t*>(pixels.data());
  const std::size_t channels = pixels.shape(1), size = pixels.itemsize();
  if (size == 2 && channels == 1) {
    work(static_cast<const std::uint16_t*>(pixels.data()), std::integral_constant<int, 1>{});
  } else if (size == 1 && channels == 1) {
    work(bytes, std::integral_constant<int, 1>{});
  } else if (size == 1 && channels == 2) {
    work(bytes, std::integral_constant<int, 2>{});
  } else if (size == 1 && channels == 3) {
    work(bytes, std::integral_constant<int, 3>{});
  } else {
    throw std::invalid_argument("A key holds at most 24 bits");
  }
}

// Counts keys of up to 24 bits. A flat table of them takes longer to clear than a small photo
// takes to count, and misses the cache. So counts are single bytes, in lines of 64 keys that are
// handed out on first use, and a count that wraps leaves its key in a list of carries.
class Histogram {
 public:
  explicit Histogram(int bits)
      : directory_(std::size_t{1} << (bits - kLineBits)), lines_(new Line[directory_.size() + 1]) {}

  void add(Rows pixels, In<bool> valid) {
    nb::gil_scoped_release release;
    const bool* keep = valid.is_valid() ? valid.data() : nullptr;
    const Index count = pixels.shape(0);
    with_key_layout(pixels, [&](const auto* values, auto channels) {
      std::uint32_t* directory = directory_.data();
      Line* lines = lines_.get();
      for (Index i = 0; i < count; ++i) {
        if (keep != nullptr && !keep[i]) continue;
        const unsigned key = pixel_key<channels>(values + i * channels);
        std::uint32_t line = directory[key >> kLineBits];
        if (line == 0) line = open_line(key >> kLineBits);
        if (++lines[line].counts[key % kLineKeys] == 0) carries_.push_back(key);
      }
    });
  }

  void merge(const Histogram& other) {
    nb::gil_scoped_release release;
    carries_.insert(carries_.end(), other.carries_.begin(), other.carries_.end());
    for (unsigned entry = 0; entry < directory_.size(); ++entry) {
      if (other.directory_[entry] == 0) continue;
      const Line& theirs = other.lines_[other.directory_[entry]];
      Line& ours = lines_[directory_[entry] != 0 ? directory_[entry] : open_line(entry)];
      ours.counts += theirs.counts;
      for (auto wrapped = set_bytes(Bytes(ours.counts < theirs.counts)); wrapped != 0;
           wrapped &= wrapped - 1) {
        carries_.push_back(entry << kLineBits | __builtin_ctzll(wrapped));
      }
    }
  }

  // Writes the pixels that occur, in ascending order, with their counts; returns how many.
  Index list(Out<nb::ndim<2>> pixels, Out<double> counts) {
    nb::gil_scoped_release release;
    std::sort(carries_.begin(), carries_.end());
    carries_.push_back(~0u);
    const unsigned* carry = carries_.data();
    double* totals = counts.data();
    Index found = 0;
    with_key_layout(Rows(pixels), [&](const auto* values, auto channels) {
      using Value = std::remove_const_t<std::remove_pointer_t<decltype(values)>>;
      Value* pixel = const_cast<Value*>(values);
      for (unsigned entry = 0; entry < directory_.size(); ++entry) {
        if (directory_[entry] == 0) continue;
        const Line& line = lines_[directory_[entry]];
        std::uint64_t present = set_bytes(line.counts);
        for (const unsigned* c = carry; *c >> kLineBits == entry; ++c) {
          present |= std::uint64_t{1} << *c % kLineKeys;
        }
        for (; present != 0; present &= present - 1, pixel += channels) {
          const unsigned key = entry << kLineBits | __builtin_ctzll(present);
          Index total = line.counts[key % kLineKeys];
          for (; *carry == key; ++carry) total += 256;
          totals[found++] = static_cast<double>(total);
          for (int j = 0; j < channels; ++j) {
            pixel[j] = static_cast<Value>(key >> 8 * (channels - 1 - j));
          }
        }
      }
    });
    carries_.pop_back();
    return found;
  }

 private:
  static constexpr int kLineBits = 6, kLineKeys = 1 << kLineBits;
  typedef std::uint8_t Bytes __attribute__((vector_size(kLineKeys)));
  struct alignas(kLineKeys) Line {
    Bytes counts;
  };

  std::uint32_t open_line(unsigned entry) {
    lines_[++used_] = Line{};
    return directory_[entry] = used_;
  }

  // A bit for each byte that is not zero.
  static std::uint64_t set_bytes(const Bytes& bytes) {
    constexpr std::uint64_t kLow7 = 0x7f7f7f7f7f7f7f7f, kGather = 0x0002040810204081;
    std::uint64_t words[8], bits = 0;
    std::memcpy(words, &bytes, sizeof words);
    for (int i = 0; i < 8; ++i) {
      const std::uint64_t tops = (((words[i] & kLow7) + kLow7) | words[i]) & ~kLow7;
      bits |= (tops * kGather >> 56) << 8 * i;
    }
    return bits;
  }

  std::vector<std::uint32_t> directory_;  // 0 until the line is opened.
  std::unique_ptr<Line[]> lines_;
  std::uint32_t used_ = 0;
  std::vector<unsigned> carries_;
};

// Finds where each distinct row first occurs, and how often. Gives up, returning -1, once there
// are more than `firsts` holds, so that data which does not collapse costs almost nothing.
Index count_rows(Rows rows, In<bool> valid, Out<Index> firsts, Out<double> counts) {
  nb::gil_scoped_release release;
  const auto* data = static_cast<const unsigned char*>(rows.data());
  const std::size_t bytes = rows.shape(1) * rows.itemsize();
  const Index limit = firsts.size(), count = rows.shape(0);
  std::size_t slots = 2;
  while (slots < 2 * firsts.size()) slots *= 2;
  std::vector<std::int32_t> table(slots, -1);
  // A packed copy, since the first occurrences lie all over a large image.
  std::unique_ptr<unsigned char[]> seen(new unsigned char[limit * bytes]);
  Index found = 0;
  for (Index i = 0; i < count; ++i) {
    if (valid.is_valid() && !valid.data()[i]) continue;
    const unsigned char* row = data + i * bytes;
    std::size_t slot = hash_row(row, bytes) & (slots - 1);
    while (table[slot] >= 0 && std::memcmp(&seen[table[slot] * bytes], row, bytes) != 0) {
      slot = (slot + 1) & (slots - 1);
    }
    if (table[slot] < 0) {
      if (found == limit) return -1;
      std::memcpy(&seen[found * bytes], row, bytes);
      firsts.data()[found] = i;
      counts.data()[found] = 0.0;
      table[slot] = static_cast<std::int32_t>(found++);
    }
    counts.data()[table[slot]] += 1.0;
  }
  return found;
}

// table[key of each pixel] = its label.
template <class Label>
void fill_table(Rows pixels, In<Label> labels, Out<Label> table) {
  nb::gil_scoped_release release;
  with_key_layout(pixels, [from = labels.data(), to = table.data(), count = labels.size()](
                              const auto* values, auto channels) {
    for (std::size_t i = 0; i < count; ++i)
      to[pixel_key<channels>(values + i * channels)] = from[i];
  });
}

// The label of each pixel = table[its key].
template <class Label>
void look_up(Rows pixels, In<Label> table, Out<Label> labels) {
  nb::gil_scoped_release release;
  with_key_layout(pixels, [from = table.data(), to = labels.data(), count = labels.size()](
                              const auto* values, auto channels) {
    for (std::size_t i = 0; i < count; ++i)
      to[i] = from[pixel_key<channels>(values + i * channels)];
  });
}

template <class Label>
void bind_tables(nb::module_& module) {
  module.def("fill_table", fill_table<Label>, "pixels"_a, "labels"_a.noconvert(),
             "table"_a.noconvert());
  module.def("look_up", look_up<Label>, "pixels"_a, "table"_a.noconvert(), "labels"_a.noconvert());
}

}  // namespace

void bind_counting(nb::module_& module) {
  nb::class_<Histogram>(module, "Histogram")
      .def(nb::init<int>())
      .def("add", &Histogram::add, "pixels"_a, "valid"_a.none())
      .def("merge", &Histogram::merge)
      .def("list", &Histogram::list);
  module.def("count_rows", count_rows, "rows"_a, "valid"_a.none(), "firsts"_a, "counts"_a);
  bind_tables<std::uint8_t>(module);
  bind_tables<std::uint16_t>(module);
}
