"""The connected regions of `--algo regions`, whose method docs/regions.md states.

An image is averaged over `cells` to a `sketch` of about a fixed size. The sketch is cut into
`superpixels`, whose `graph` is merged, and `borders` are then placed among the image's own pixels.
"""
