// The lane of the spatial passes: kWidth adjacent sites, as `Floats` and `Ints`.
//
// Each form gives `load`, `store`, `to_floats`, `to_ints`, `choose` and `any_lane`. All but the
// group, which only the update uses, give `look_up` too.
#pragma once

#if !defined(__CUDACC__)
#include "../cpu/site_lane.h"
#elif defined(GROUP_SITES)
#include "site_group.cuh"
#else
#include "site.cuh"
#endif
