"""Spatial fuzzy clustering: `sfcm`. docs/spatial.md states the model. Knows no device."""
