"""Thresholds on one channel: the histogram, its entropy, and the exact optima."""
