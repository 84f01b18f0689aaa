"""`fcmseg.segment`: the pipeline for an array."""

import sys
from typing import Any, Literal

from numpy.typing import ArrayLike

from fcmseg.image import ChannelAxis, Image
from fcmseg.model import Model
from fcmseg.options import Options
from fcmseg.pipeline.passes import Machine, Raster
from fcmseg.pipeline.segmentation import Segmentation
from fcmseg.result import Result
from fcmseg.threads import FORK_LOCK, import_name


def segment(
    array: ArrayLike,
    clusters: int | Literal["auto"] = Options.clusters,
    algo: str = Options.algo,
    *,
    mask: ArrayLike | None = None,
    channel_axis: ChannelAxis = "auto",
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
    **options: Any,
) -> Result:
    """Cluster the pixels of an image or volume of any real type. The array is not changed.

    `mask` is non-zero inside; pixels outside it, and non-finite ones, are left out.
    `channel_axis="auto"` takes the last of three or more axes if it has at most four entries.
    `model`, from an earlier result, is applied without fitting.
    `device` is "auto", "cpu", "cuda" or "cuda:N", and by default $FCMSEG_DEVICE or "auto".
    `options` are the fields of `fcmseg.options.Options`, which are the command's options.
    A Dask array is fitted chunk by chunk, and gives lazy labels.
    """
    import_name("numpy.ma")  # or NumPy would import it in mid-fit, where a fork can catch it
    settings = Options(clusters=clusters, algo=algo, **options)
    if (dask := sys.modules.get("dask.array")) and isinstance(array, dask.Array):
        with FORK_LOCK:
            from fcmseg.pipeline.dask_arrays import as_raster, segment_lazily

        return segment_lazily(
            as_raster(array, channel_axis, mask), settings, model, device, threads
        )
    image = Image.from_array(array, channel_axis, mask)
    return segment_image(image, settings, model=model, device=device, threads=threads)


def segment_image(
    image: Image,
    options: Options,
    *,
    model: Model | None = None,
    device: str | None = None,
    threads: int | None = None,
) -> Result:
    """Fit a model to an image in memory and label it, or only label it if `model` is given."""
    machine = Machine(device=device, threads=threads)
    segmentation = Segmentation(Raster.held(image), options, model, machine)
    (labelled,) = segmentation.label(lambda labelled: labelled)
    return segmentation.result(labelled)
