"""The fused pass as one would write it in CuPy and in PyTorch, for the kernels to be timed against.

Each takes float32 features and centers, and gives a function that runs one pass and waits for it.
"""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

from fcmseg.arrays import Array

Pass = Callable[[], Any]  # gives the (c, d) new centers


def installed_passes(features: Array, centers: Array, fuzzy: bool) -> Iterator[tuple[str, Pass]]:
    if find_spec("cupy"):
        yield "CuPy", _cupy_pass(features, centers, fuzzy)
    if find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            yield "torch.compile", _torch_pass(features, centers, fuzzy)


def new_centers(library: Any, x: Any, v: Any, ranks: Any, fuzzy: bool) -> Any:
    """`x` is channels by samples, the layout in which both libraries are quickest."""
    distances = sum((x[j] - v[:, j, None]) ** 2 for j in range(len(x)))
    if fuzzy:
        closeness: Any = 1 / (distances + 1e-30)
        pulls = (closeness / closeness.sum(0)) ** 2
    else:
        pulls = (library.argmin(distances, 0) == ranks[:, None]) * library.ones_like(x[0])
    if library.__name__ == "torch":  # its compiler fuses sums, but not a matrix product
        pulled = library.stack([(pulls * channel).sum(1) for channel in x], 1)
    else:
        pulled = pulls @ x.T
    return pulled / pulls.sum(1)[:, None]


def _cupy_pass(features: Array, centers: Array, fuzzy: bool) -> Pass:
    import cupy

    x, v = cupy.ascontiguousarray(cupy.asarray(features).T), cupy.asarray(centers)
    ranks = cupy.arange(len(centers))
    return lambda: new_centers(cupy, x, v, ranks, fuzzy).get()


def _torch_pass(features: Array, centers: Array, fuzzy: bool) -> Pass:
    import torch

    x, v = torch.from_numpy(features).cuda().T.contiguous(), torch.from_numpy(centers).cuda()
    ranks = torch.arange(len(centers)).cuda()
    compiled = torch.compile(lambda x, v: new_centers(torch, x, v, ranks, fuzzy), dynamic=False)
    return lambda: compiled(x, v).cpu().numpy()
