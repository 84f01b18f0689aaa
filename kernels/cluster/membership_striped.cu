// The fused pass for a few channels and many classes. As in membership.cu,
//
//   sums[k][j] = sum over samples x of weight_k(x) statistic_j(x)
//
// A team of LANES threads works on one sample. Each keeps the parameters and the sums of a STRIPE
// of classes in registers, and the team pools only what the rule needs of all classes.
//
// Classes that are too many even for a warp are cut into PANELS, which take turns at the blocks.
// Each panel's block then applies the rule to all the classes itself.
//
// A warp adds to its own row of partial sums, which starts at zero. Also compiled with WEIGHTED,
// and with the MIN_BLOCKS that a multiprocessor is to have registers for.
#include "sample.cuh"

namespace {

constexpr int kLanes = LANES, kStripe = STRIPE, kPanels = PANELS;
constexpr int kTeams = kWarp / kLanes;  // of a warp
constexpr bool kIsPadded = kLanes * kStripe * kPanels > kClusters;

// The threads that share a sample. Each gets the same results.
template <int Lanes>
struct Team {
  static constexpr bool kPools = true;

  static PER_SAMPLE float sum(float value) {
#pragma unroll
    for (int step = 1; step < Lanes; step *= 2) value += __shfl_xor_sync(kAllLanes, value, step);
    return value;
  }

  static PER_SAMPLE float least(float value) {
#pragma unroll
    for (int step = 1; step < Lanes; step *= 2) {
      value = lesser(value, __shfl_xor_sync(kAllLanes, value, step));
    }
    return value;
  }

  // Returns whether no earlier thread of the team votes yes.
  static PER_SAMPLE bool is_first(bool vote) {
    const unsigned lane = threadIdx.x % kWarp;
    const unsigned earlier = (1u << lane) - (1u << lane / Lanes * Lanes);
    return (__ballot_sync(kAllLanes, vote) & earlier) == 0;
  }
};

// A sample, ready for its team.
struct alignas(16) Staged {
  float features[kChannels];
  float weight;
};

// A thread's classes. Those beyond the last are infinitely far, and so get no weight.
class Stripe {
  PER_SAMPLE auto parameters_of(int k) const {
    return [this, k](int i) { return parameters_[k][i]; };
  }

 public:
  PER_SAMPLE Stripe(const Table& table, int first) : first_(first) {
#pragma unroll
    for (int k = 0; k < kStripe; ++k) {
      const int center = min(first + k, kClusters - 1);
#pragma unroll
      for (int i = 0; i < PARAMETERS; ++i) parameters_[k][i] = table.parameter(center, i);
      bases_[k] = kIsPadded && first + k >= kClusters
                      ? __int_as_float(0x7f800000)
                      : Metric::base_distance(Rule::kMinDistance, kChannels, parameters_of(k));
    }
  }

  // Adds a sample under the rule that the team applies together, and returns its objective.
  PER_SAMPLE float add(const Staged sample, const Constants constants) {
    const auto all = [&](auto visit) {
#pragma unroll
      for (int k = 0; k < kStripe; ++k) visit(distance(sample, k), k, 0);
    };
    Rule rule;
    float terms[kStripe] = {};
    apply_rule<Keep::kTerms, 1, Team<kLanes>>(&rule, kStripe, all, &sample.weight, constants,
                                              terms);
#pragma unroll
    for (int k = 0; k < kStripe; ++k) add_to_class(sample, k, rule.class_weight(terms[k], k));
    return rule.objective();
  }

  // Adds a sample under a rule that has seen all the classes, and returns its objective.
  PER_SAMPLE float add(const Staged sample, const Constants constants, const Rule rule) {
#pragma unroll
    for (int k = 0; k < kStripe; ++k) {
      const float term = rule.term(distance(sample, k), constants);
      add_to_class(sample, k, rule.class_weight(term, first_ + k));
    }
    return rule.objective();
  }

  // Moves the sums of the warp's teams to its partial sums.
  PER_SAMPLE void flush(double* partial) {
#pragma unroll
    for (int k = 0; k < kStripe; ++k) {
#pragma unroll
      for (int column = 0; column < kColumns; ++column) {
        const float sum = warp_sum<kLanes>(sums_[k][column]);
        if (threadIdx.x % kWarp < kLanes && first_ + k < kClusters) {
          partial[(first_ + k) * kColumns + column] += sum;
        }
        sums_[k][column] = 0.0f;
        // Or the compiler would load all the partial sums at once, and spill.
        if ((k * kColumns + column) % 8 == 7) __syncwarp();
      }
    }
  }

 private:
  PER_SAMPLE float distance(const Staged& sample, int k) const {
    const auto features = [&](int channel) { return sample.features[channel]; };
    float distance = bases_[k];
#pragma unroll
    for (int j = 0; j < kChannels; ++j) {
      distance = Metric::add_channel(distance, j, kChannels, features, parameters_of(k));
    }
    return distance;
  }

  PER_SAMPLE void add_to_class(const Staged& sample, int k, float weight) {
    const auto features = [&](int channel) { return sample.features[channel]; };
    add_statistics(weight, features, parameters_of(k),
                   [&](int column) -> float& { return sums_[k][column]; });
  }

  int first_;
  float parameters_[kStripe][PARAMETERS], bases_[kStripe], sums_[kStripe][kColumns] = {};
};

// A sample as it lies in memory. One past the end repeats the last, with no weight.
struct Fetched {
  Value values[kChannels];
  float weight;

  PER_SAMPLE Fetched(const Value* rows, const float* weights, Index item, Index count) {
    const Index row = min(item, count - 1);
#pragma unroll
    for (int j = 0; j < kChannels; ++j) values[j] = rows[row * kChannels + j];
    weight = item >= count ? 0.0f : WEIGHTED ? weights[row] : 1.0f;
  }
};

// Rules have initialisers, which a __shared__ array may not.
union StagedRule {
  Rule rule;
  PER_SAMPLE StagedRule() {}
};

}  // namespace

extern "C" __global__ void __launch_bounds__(kThreads, MIN_BLOCKS)
    striped_membership_sums(const Table* __restrict__ table, const Value* __restrict__ values,
                            const float* __restrict__ weights, Index count,
                            double* __restrict__ partials) {
  __shared__ Staged staged[kThreads];
  __shared__ StagedRule rules[kPanels > 1 ? kThreads : 1];
  const int lane = threadIdx.x % kWarp, first_thread = threadIdx.x - lane;
  const int panel = blockIdx.x % kPanels;
  const Index first_start = Index{blockIdx.x / kPanels} * kThreads;
  const Index stride = item_stride() / kPanels;
  double* partial = partials + (first_start + threadIdx.x) / kWarp * kSlots;
  const Constants constants = table->constants;
  Stripe stripe(*table, (panel * kLanes + lane % kLanes) * kStripe);

  // The next samples are on their way while these are worked on.
  Fetched next(values, weights, first_start + threadIdx.x, count);
  for (Index start = first_start; start < count;) {
    float objective = 0.0f;
    for (int run = 0; run < MAX_RUN && start < count; run += kLanes, start += stride) {
      const Sample sample(next.values, *table);
      Staged own;
#pragma unroll
      for (int j = 0; j < kChannels; ++j) own.features[j] = sample.feature(j);
      own.weight = next.weight;
      staged[threadIdx.x] = own;
      if constexpr (kPanels > 1) rules[threadIdx.x].rule = sample.apply<Rule>(own.weight);
      next = Fetched(values, weights, start + stride + threadIdx.x, count);
      __syncwarp();
#pragma unroll 2
      for (int step = 0; step < kLanes; ++step) {
        const int taken = first_thread + step * kTeams + lane / kLanes;
        if constexpr (kPanels > 1) {
          objective += stripe.add(staged[taken], constants, rules[taken].rule);
        } else {
          objective += stripe.add(staged[taken], constants);
        }
      }
      __syncwarp();
    }
    stripe.flush(partial);
    objective = warp_sum<kLanes>(objective);
    if (lane == 0 && panel == 0) partial[kClassSlots] += objective;
  }
}
