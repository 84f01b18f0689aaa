// A thread's way through the samples, with enough loads under way to keep the memory busy.
#pragma once

#include "sample.cuh"

namespace {

// Four samples are a whole number of 16-byte loads in float32, whatever the channel count.
constexpr int kGroup = 4;
constexpr int kGroupBytes = kGroup * kChannels * sizeof(Value);
// Two groups of wider samples would spill from registers.
constexpr bool kGrouped = kChannels <= 8;

struct alignas(kGroupBytes % 16 == 0 ? 16 : kGroupBytes % 8 == 0 ? 8 : 4) ValueGroup {
  Value values[kGroup][kChannels];
};

// For an array with an entry a sample: lets the compiler read or write a group's entries as one.
template <class Entry>
PER_SAMPLE Entry* group_aligned(Entry* entries) {
  return static_cast<Entry*>(__builtin_assume_aligned(entries, kGroup * sizeof(Entry)));
}

// Calls visit(sample, item) for this thread's samples. `values` is aligned as a group is.
template <class Visit>
PER_SAMPLE void visit_samples(const Table& table, const Value* values, Index count, Visit visit) {
  const Index groups = kGrouped ? count / kGroup : 0;
  if constexpr (kGrouped) {
    // The next group is on its way while this one is worked on.
    const auto* value_groups = reinterpret_cast<const ValueGroup*>(values);
    ValueGroup next{};
    if (first_item() < groups) next = value_groups[first_item()];
    for (Index group = first_item(); group < groups; group += item_stride()) {
      const ValueGroup current = next;
      if (group + item_stride() < groups) next = value_groups[group + item_stride()];
#pragma unroll
      for (int member = 0; member < kGroup; ++member) {
        visit(Sample(current.values[member], table), group * kGroup + member);
      }
    }
  }
  for (Index item = groups * kGroup + first_item(); item < count; item += item_stride()) {
    visit(Sample(values + item * kChannels, table), item);
  }
}

}  // namespace
