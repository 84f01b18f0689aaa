// K-means: a sample gives its whole weight w to the class of least d_k = |x - v_k|^2, and adds
// w min(d) to the objective.
#pragma once

#include "../rule.cuh"

namespace {
namespace hard {

template <class Lane>
using Rule = Nearest<Lane, Euclidean>;

}  // namespace hard
}  // namespace
