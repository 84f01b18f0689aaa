"""Images that are larger than memory: the same solver, over a source of chunks that Dask reads.

`scheduling` and `cluster` run a task for each block, `source` offers the blocks to the solver, and
`segmentation` fits and labels them. Nothing imports this package for a small image.
"""
