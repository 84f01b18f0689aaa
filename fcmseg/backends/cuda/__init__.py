"""The passes on an NVIDIA GPU. Only this package imports PyCUDA, and `probe` does not."""
