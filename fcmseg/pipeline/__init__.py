"""The one way from pixels to a result: screen, fit, label and measure, window by window.

An image in memory is a single window. `memory` cuts any other to fit the budget, `passes` runs work
on each window, and `segmentation` holds the steps. Dask serves only clusters and Dask arrays.
"""
