"""The connected parts of a label image: sieving out small ones, and numbering and measuring them.

The work goes over blocks of one frame, whose parts are joined across the seams. No result depends
on where those seams lie, so the blocks are cut to fit the memory. Pixels connect by their faces.
"""
