"""Benchmarks: the suites, the peers, and the textbook FCM that they are measured against."""
