"""Clustering of weighted samples. It knows neither images nor devices."""
