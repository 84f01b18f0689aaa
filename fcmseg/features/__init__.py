"""The map from an image's values to the well-scaled Euclidean floats that the kernels see."""
