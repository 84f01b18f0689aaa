// Collapses pixels to their distinct values, and spreads labels back from those to the pixels:
//
//   counts[v] = the number of valid pixels whose value is v
//   labels[i] = table[the key of pixel i]
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <stdexcept>

#include "../common/rows.cuh"
#include "binding.h"
#include "lane.h"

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

// The `pixel_key` of a colour that is not the last, by one load.
PER_SAMPLE unsigned colour_key(const std::uint8_t* colour) {
  std::uint32_t bytes;
  std::memcpy(&bytes, colour, sizeof bytes);
  return (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? __builtin_bswap32(bytes) : bytes) >> 8;
}

// Counts keys of up to 24 bits. A flat table of them takes longer to clear than a small photo
// takes to count, and misses the cache. So counts are single bytes, in lines of 64 keys that are
// handed out on first use, and a count that wraps leaves its key in a list of carries.
class Histogram {
 public:
  explicit Histogram(int bits)
      : directory_(std::size_t{1} << (bits - kLineBits)),
        // Aligned by hand: glibc cannot reuse an aligned block for the next one of its size.
        storage_(new char[(directory_.size() + 2) * sizeof(Line)]),
        lines_(reinterpret_cast<Line*>(
            storage_.get() + -reinterpret_cast<std::uintptr_t>(storage_.get()) % sizeof(Line))) {
    lines_[0] = Line{};
  }

  void add(Rows pixels, In<bool> valid) {
    nb::gil_scoped_release release;
    const bool* keep = valid.is_valid() ? valid.data() : nullptr;
    const Index count = pixels.shape(0);
    with_key_layout(pixels, [&](const auto* values, auto channels) {
      std::uint32_t* directory = directory_.data();
      Line* lines = lines_;
      const auto add = [&](Index i, unsigned key) __attribute__((always_inline)) {
        if (keep != nullptr && !keep[i]) return;
        std::uint32_t line = directory[key >> kLineBits];
        if (line == 0) line = open_line(key >> kLineBits);
        if (++lines[line].counts[key % kLineKeys] == 0) carries_.push_back(key);
      };
      Index i = 0;
      if constexpr (channels == 3) {
        for (; i + kAhead + 1 < count; ++i) {
          __builtin_prefetch(&lines[directory[colour_key(values + 3 * (i + kAhead)) >> kLineBits]]);
          add(i, colour_key(values + 3 * i));
        }
      }
      for (; i < count; ++i) add(i, pixel_key<channels>(values + i * channels));
    });
    std::sort(carries_.begin(), carries_.end());
  }

  using Several = std::vector<const Histogram*>;

  Index lines() const { return directory_.size(); }

  // How many keys occur in any of the histograms, in the lines from `start` to `stop`.
  static Index distinct(const Several& parts, unsigned start, unsigned stop) {
    nb::gil_scoped_release release;
    Index found = 0;
    visit_lines(parts, start, stop,
                [&](unsigned, const Merged& line) { found += __builtin_popcountll(line.present); });
    return found;
  }

  // Writes those keys' pixels, in ascending order, with their total counts; returns how many.
  static Index list(const Several& parts, unsigned start, unsigned stop, Out<nb::ndim<2>> pixels,
                    Out<double> counts) {
    nb::gil_scoped_release release;
    double* total = counts.data();
    with_key_layout(Rows(pixels), [&](const auto* values, auto channels) {
      using Value = std::decay_t<decltype(*values)>;
      Value* first = const_cast<Value*>(values);
      visit_lines(parts, start, stop, [&](unsigned line, const Merged& merged) {
        // Locals, since a store of bytes could change anything that is reached by reference.
        double* count = total;
        Value* pixel = first + (total - counts.data()) * channels;
        const unsigned* carry = merged.carries;
        for (auto present = merged.present; present != 0;
             present &= present - 1, pixel += channels) {
          const unsigned place = __builtin_ctzll(present), key = line << kLineBits | place;
          Index sum = merged.counts[place];
          for (; *carry == key; ++carry) sum += 256;
          *count++ = static_cast<double>(sum);
          unpack_key<channels>(key, pixel);
        }
        total = count;
      });
    });
    return total - counts.data();
  }

 private:
  static constexpr int kLineBits = 6, kLineKeys = 1 << kLineBits;
  // Colours miss the cache, so the line of the pixel this far on is asked for.
  static constexpr int kAhead = 24;
  typedef std::uint8_t Bytes __attribute__((vector_size(kLineKeys)));
  struct alignas(kLineKeys) Line {
    Bytes counts;
  };

  // One line of several histograms.
  struct Merged {
    std::uint64_t present;  // A bit for each key that occurs.
    alignas(16) std::uint16_t counts[kLineKeys];
    const unsigned* carries;  // Ascending, from this line's first on.
  };

  template <class Visit>
  static void visit_lines(const Several& parts, unsigned start, unsigned stop, Visit visit) {
    std::vector<unsigned> carries{~0u};
    for (const Histogram* part : parts) {
      const auto from = [&keys = part->carries_](unsigned line) {
        return std::lower_bound(keys.begin(), keys.end(), line << kLineBits);
      };
      const auto added = carries.insert(carries.end(), from(start), from(stop));
      std::inplace_merge(carries.begin(), added, carries.end());
    }
    const unsigned* carry = carries.data();
    // Most lines are empty, and those in use lie scattered. So some are found and asked for first.
    constexpr unsigned kBatch = 16 * kLineKeys;
    for (unsigned from = start; from < stop; from += kBatch) {
      unsigned found[kBatch], *end = found;
      for (unsigned first = from; first < std::min(from + kBatch, stop); first += kLineKeys) {
        for (auto used = used_lines(parts, first, stop); used != 0; used &= used - 1) {
          const unsigned line = *end++ = first + __builtin_ctzll(used);
          for (const Histogram* part : parts)
            __builtin_prefetch(&part->lines_[part->directory_[line]]);
        }
      }
      for (const unsigned* next = found; next < end; ++next) {
        const unsigned line = *next;
        Merged merged;  // Clearing its counts would take as long as adding them.
        merged.present = 0;
        merged.carries = carry;
        for (const Histogram* const& part : parts) {
          const Bytes& counts = part->lines_[part->directory_[line]].counts;
          merged.present |= set_bytes(counts);
          const auto* bytes = reinterpret_cast<const std::uint8_t*>(&counts);
          const bool is_first = &part == &parts[0];
          for (int key = 0; key < kLineKeys; ++key)
            merged.counts[key] = (is_first ? 0 : merged.counts[key]) + bytes[key];
        }
        for (; *carry >> kLineBits == line; ++carry) merged.present |= 1ull << *carry % kLineKeys;
        visit(line, merged);
      }
    }
  }

  // A bit for each of the 64 lines from `first`, and before `stop`, that any histogram has opened.
  static std::uint64_t used_lines(const Several& parts, unsigned first, unsigned stop) {
    alignas(kLineKeys) std::uint8_t used[kLineKeys] = {};
    const unsigned count = std::min<unsigned>(kLineKeys, stop - first);
    for (const Histogram* part : parts) {
      const std::uint32_t* __restrict entries = &part->directory_[first];
      for (unsigned i = 0; i < count; ++i) used[i] |= entries[i] != 0;
    }
    return set_bytes(reinterpret_cast<const Bytes&>(used));
  }

  std::uint32_t open_line(unsigned entry) {
    lines_[++used_] = Line{};
    return directory_[entry] = used_;
  }

  // A bit for each byte that is not zero.
  static std::uint64_t set_bytes(const Bytes& bytes) {
    const char* first = reinterpret_cast<const char*>(&bytes);
    std::uint64_t bits = 0;
#if defined(__SSE2__)
    for (int i = 0; i < kLineKeys; i += 16) {
      const __m128i some = _mm_load_si128(reinterpret_cast<const __m128i*>(first + i));
      const unsigned zeros = _mm_movemask_epi8(_mm_cmpeq_epi8(some, __m128i{}));
      bits |= std::uint64_t{zeros ^ 0xffff} << i;
    }
#else
    for (int i = 0; i < kLineKeys; ++i) bits |= std::uint64_t{first[i] != 0} << i;
#endif
    return bits;
  }

  std::vector<std::uint32_t> directory_;  // 0, an empty line, until the line is opened.
  std::unique_ptr<char[]> storage_;
  Line* lines_;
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
      .def("lines", &Histogram::lines)
      .def_static("distinct", &Histogram::distinct)
      .def_static("list", &Histogram::list);
  module.def("count_rows", count_rows, "rows"_a, "valid"_a.none(), "firsts"_a, "counts"_a);
  bind_tables<std::uint8_t>(module);
  bind_tables<std::uint16_t>(module);
}
