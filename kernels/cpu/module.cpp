// The extension module: the clustering passes, on an instruction set chosen at run time.
#include <nanobind/stl/vector.h>

#include <stdexcept>

#include "binding.h"

using namespace nb::literals;

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> supported = [] {
    std::vector<InstructionSet> sets;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
      sets.push_back({"avx512", &avx512_passes, avx512_spatial});
    }
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
      sets.push_back({"avx2", &avx2_passes, avx2_spatial});
    }
    sets.push_back({"sse2", &baseline_passes, baseline_spatial});
#else
    sets.push_back({"baseline", &baseline_passes, baseline_spatial});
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

  void sums(Index start, Index stop, const CenterSets& sets, double* sums) const {
    passes_.sums(span(start, stop), sets, sums);
  }
  void labels(Index start, Index stop, const CenterSets& sets, void* labels) const {
    passes_.labels(span(start, stop), sets, labels);
  }
  void memberships(Index start, Index stop, const CenterSets& sets, float* memberships) const {
    passes_.memberships(span(start, stop), sets, memberships);
  }
  void partition_sums(Index start, Index stop, const CenterSets& sets, double* sums) const {
    passes_.partition_sums(span(start, stop), sets, sums);
  }
  void cell_sums(Index start, Index stop, const Grid& grid, double* sums) const {
    passes_.cell_sums(span(start, stop), grid, sums);
  }

 private:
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

using Centers = In<float, nb::ndim<3>>;

CenterSets center_sets(const Centers& centers, int rule, float m, float exponent, float gain) {
  return {centers.data(),
          static_cast<int>(centers.shape(0)),
          static_cast<int>(centers.shape(1)),
          static_cast<RuleKind>(rule),
          m,
          exponent,
          gain};
}

// A pass that follows a rule, as Python calls it.
template <class Output>
auto ruled(void (Points::*pass)(Index, Index, const CenterSets&, Output*) const) {
  return [pass](const Points& points, Index start, Index stop, Out<Output> output, Centers centers,
                int rule, float m, float exponent, float gain) {
    nb::gil_scoped_release release;
    (points.*pass)(start, stop, center_sets(centers, rule, m, exponent, gain), output.data());
  };
}

}  // namespace

NB_MODULE(_native, module) {
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const InstructionSet& set : instruction_sets()) names.emplace_back(set.name);
    return names;
  });

  nb::class_<Points>(module, "Points")
      .def(nb::init<const std::string&, Rows, In<float>, In<float>, In<float>>(), "isa"_a,
           "values"_a, "weights"_a.none(), "offset"_a, "scale"_a)
      .def("sums", ruled(&Points::sums))
      .def("memberships", ruled(&Points::memberships))
      .def("partition_sums", ruled(&Points::partition_sums))
      .def("labels",
           [](const Points& points, Index start, Index stop, Out<> labels, Centers centers) {
             nb::gil_scoped_release release;
             points.labels(start, stop, center_sets(centers, 0, 0, 0, 0), labels.data());
           })
      .def("cell_sums", [](const Points& points, Index start, Index stop, Out<double> sums,
                           In<float> low, float cells_per_unit, int even, int tail, float rate) {
        nb::gil_scoped_release release;
        points.cell_sums(start, stop, {low.data(), cells_per_unit, even, tail, rate}, sums.data());
      });

  module.def("spatial_pass",
             [](const std::string& isa, const std::string& name, const nb::bytes& arguments,
                Index start, Index stop, Out<Index> sums) {
               SpatialPass* run = instruction_set(isa).spatial_pass;
               const char* fields = arguments.c_str();
               const std::size_t bytes = arguments.size();
               nb::gil_scoped_release release;
               if (!run(name.c_str(), fields, bytes, start, stop, sums.data())) {
                 throw std::invalid_argument("No spatial pass " + name + " takes these arguments");
               }
             });

  bind_counting(module);
  bind_statistics(module);
}
