// What spatial_passes.cpp offers, once for each instruction set.
#pragma once

#include <cstddef>

#include "passes.h"

// Runs the named pass, whose struct is `arguments`, over the sites from `start` to `stop`, both
// multiples of kRowAlignment. False if no such pass has that size.
using SpatialPass = bool(const char* name, const void* arguments, std::size_t bytes, Index start,
                         Index stop);

namespace baseline {
SpatialPass spatial_pass;
}
namespace avx2 {
SpatialPass spatial_pass;
}
namespace avx512 {
SpatialPass spatial_pass;
}
