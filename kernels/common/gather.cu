// Copies a strided view of an array into a contiguous one: target[i, j, ...] = view[rows[i], j,
// ...]
//
// Compiled with ITEM (an unsigned type of the items' size), ROW (the type of `rows`), RANK, and
// WIDENS, which turns float16 into float32.
#include "gpu.cuh"

namespace {

using Item = ITEM;

struct View {
  Index shape[RANK];
  Index strides[RANK];  // in bytes
};

#if WIDENS
using Result = float;

PER_SAMPLE float converted(unsigned half) {
  const unsigned sign = half >> 15 << 31, exponent = half >> 10 & 31, mantissa = half & 1023;
  if (exponent == 0) return __uint_as_float(sign | __float_as_uint(mantissa * 0x1p-24f));
  return __uint_as_float(sign | (exponent == 31 ? 255 : exponent + 112) << 23 | mantissa << 13);
}
#else
using Result = Item;

PER_SAMPLE Item converted(Item item) { return item; }
#endif

}  // namespace

// `count` is the target's items. With no `rows`, rows[i] = i.
extern "C" __global__ void gather(const View view, const char* __restrict__ source,
                                  const ROW* __restrict__ rows, Index count,
                                  Result* __restrict__ target) {
  for (Index item = first_item(); item < count; item += item_stride()) {
    Index row = item, offset = 0;
#pragma unroll
    for (int axis = RANK - 1; axis > 0; --axis) {
      offset += row % view.shape[axis] * view.strides[axis];
      row /= view.shape[axis];
    }
    offset += (rows != nullptr ? rows[row] : row) * view.strides[0];
    target[item] = converted(*reinterpret_cast<const Item*>(source + offset));
  }
}
