"""From samples and settings to a model."""
