"""Reads maps through rasterio, the geo extra. `offline` keeps GDAL to files on this machine."""
