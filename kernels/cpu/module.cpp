// The extension module: the clustering passes, on an instruction set chosen at run time.
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <stdexcept>

#include "../spatial/constants.h"
#include "binding.h"

using namespace nb::literals;

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> supported = [] {
    std::vector<InstructionSet> sets;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", &avx512::passes, avx512::spatial_pass});
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      sets.push_back({"avx2", &avx2::passes, avx2::spatial_pass});
    }
    sets.push_back({"sse2", &baseline::passes, baseline::spatial_pass});
#else
    sets.push_back({"baseline", &baseline::passes, baseline::spatial_pass});
#endif
    return sets;
  }();
  return supported;
}

const InstructionSet& instruction_set(const std::string& name) {
  for (const InstructionSet& set : instruction_sets()) {
    if (name == set.name) return set;
  }
  throw std::invalid_argument("This CPU lacks the instruction set " + name);
}

namespace {

ValueType value_type(const Rows& values) {
  if (values.dtype() == nb::dtype<std::uint8_t>()) return ValueType::kUint8;
  if (values.dtype() == nb::dtype<std::uint16_t>()) return ValueType::kUint16;
  if (values.dtype() == nb::dtype<std::int16_t>()) return ValueType::kInt16;
  if (values.dtype() == nb::dtype<float>()) return ValueType::kFloat32;
  throw std::invalid_argument("The passes take uint8, uint16, int16 or float32");
}

// A rule and its classes' parameters, checked once for all the spans of a pass.
struct Kernel {
  Kernel(const std::string& isa, const std::string& name, int columns,
         const std::vector<float>& constants, In<float, nb::ndim<3>> parameters, int channels)
      : rule(instruction_set(isa).passes->rules),
        classes{parameters.data(),
                static_cast<int>(parameters.shape(0)),
                static_cast<int>(parameters.shape(1)),
                {}},
        owner(parameters) {
    while (rule->name != nullptr && name != rule->name) ++rule;
    if (rule->name == nullptr) throw std::invalid_argument("No rule " + name + " was compiled");
    if (rule->parameters(channels) != static_cast<int>(parameters.shape(2)) ||
        rule->columns(channels) != columns ||
        (rule->max_channels != 0 && channels > rule->max_channels) ||
        constants.size() > RULE_CONSTANTS) {
      throw std::invalid_argument("The rule " + name + " has another layout");
    }
    std::copy(constants.begin(), constants.end(), classes.constants);
  }

  const RulePasses& fuzzy() const {
    if (rule->memberships == nullptr) throw std::invalid_argument("A hard rule has no memberships");
    return *rule;
  }

  const RulePasses* rule;
  Classes classes;
  In<float, nb::ndim<3>> owner;
};

// Samples, checked once and then passed over many times, a span from `start` to `stop` a call.
class Points {
 public:
  Points(const std::string& isa, Rows values, In<float> weights, In<float> offset, In<float> scale)
      : passes_(*instruction_set(isa).passes),
        type_(value_type(values)),
        values_(values),
        weights_(weights),
        offset_(offset),
        scale_(scale) {}

  void sums(Index start, Index stop, Out<double> sums, const Kernel& kernel, Out<> labels) const {
    nb::gil_scoped_release release;
    kernel.rule->sums(span(start, stop), kernel.classes, sums.data(), from(start, labels));
  }
  void labels(Index start, Index stop, Out<> labels, const Kernel& kernel) const {
    nb::gil_scoped_release release;
    kernel.rule->labels(span(start, stop), kernel.classes, from(0, labels));
  }
  void memberships(Index start, Index stop, Out<float> memberships, const Kernel& kernel) const {
    nb::gil_scoped_release release;
    kernel.fuzzy().memberships(span(start, stop), kernel.classes, memberships.data());
  }
  void partition_sums(Index start, Index stop, Out<double> sums, const Kernel& kernel) const {
    nb::gil_scoped_release release;
    kernel.fuzzy().partition_sums(span(start, stop), kernel.classes, sums.data());
  }
  void cell_sums(Index start, Index stop, Out<double> sums, In<float> low, float cells_per_unit,
                 int even, int tail, float rate) const {
    nb::gil_scoped_release release;
    passes_.cell_sums(span(start, stop), {low.data(), cells_per_unit, even, tail, rate},
                      sums.data());
  }

 private:
  static Labels from(Index start, const Out<>& labels) {
    if (!labels.is_valid()) return {};
    const int bytes = static_cast<int>(labels.itemsize());
    return {static_cast<char*>(labels.data()) + start * bytes, bytes};
  }

  SampleSpan span(Index start, Index stop) const {
    const int channels = static_cast<int>(values_.shape(1));
    return {static_cast<const char*>(values_.data()) + start * channels * values_.itemsize(),
            type_,
            weights_.is_valid() ? weights_.data() + start : nullptr,
            stop - start,
            channels,
            offset_.data(),
            scale_.data()};
  }

  const Passes& passes_;
  ValueType type_;
  Rows values_;
  In<float> weights_, offset_, scale_;
};

}  // namespace

NB_MODULE(_native, module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.emplace_back(set.name);
    return names;
  });

  module.attr("RULE_CONSTANTS") = RULE_CONSTANTS;
  module.attr("MAX_PAIRS") = kMaxPairs;
  module.attr("WHOLE_MEMBERSHIP") = kWholeMembership;
  module.attr("MAX_COST") = kMaxCost;
  module.attr("ROW_ALIGNMENT") = kRowAlignment;

  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<const std::string&, const std::string&, int, const std::vector<float>&,
                    In<float, nb::ndim<3>>, int>());
  nb::class_<Points>(module, "Points")
      .def(nb::init<const std::string&, Rows, In<float>, In<float>, In<float>>(), "isa"_a,
           "values"_a, "weights"_a.none(), "offset"_a, "scale"_a)
      .def("sums", &Points::sums, "start"_a, "stop"_a, "sums"_a, "kernel"_a, "labels"_a.none())
      .def("labels", &Points::labels)
      .def("memberships", &Points::memberships)
      .def("partition_sums", &Points::partition_sums)
      .def("cell_sums", &Points::cell_sums);

  module.def("spatial_pass", [](const std::string& isa, const std::string& name,
                                const nb::bytes& arguments, Index start, Index stop) {
    SpatialPass* run = instruction_set(isa).spatial_pass;
    const char* fields = arguments.c_str();
    const std::size_t bytes = arguments.size();
    nb::gil_scoped_release release;
    if (!run(name.c_str(), fields, bytes, start, stop)) {
      throw std::invalid_argument("No spatial pass " + name + " takes these arguments");
    }
  });

  bind_counting(module);
  bind_regions(module);
  bind_statistics(module);
}
