// What the parts of the extension module share: array arguments and the choice of instruction set.
//
// The module is private. Its callers pass contiguous arrays of agreeing sizes and own the threads;
// every function that loops over samples releases the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <string>
#include <vector>

#include "passes.h"
#include "spatial_passes.h"

namespace nb = nanobind;

template <class... Constraints>
using In = nb::ndarray<Constraints..., nb::ro, nb::c_contig, nb::device::cpu>;
template <class... Constraints>
using Out = nb::ndarray<Constraints..., nb::c_contig, nb::device::cpu>;
using Rows = In<nb::ndim<2>>;

struct InstructionSet {
  const char* name;
  const Passes* passes;
  SpatialPass* spatial_pass;
};

// Those that this CPU has, the widest first.
const std::vector<InstructionSet>& instruction_sets();
const InstructionSet& instruction_set(const std::string& name);

void bind_counting(nb::module_& module);
void bind_regions(nb::module_& module);
void bind_statistics(nb::module_& module);
