"""Builds the `Result` of a spatial fit in memory."""
