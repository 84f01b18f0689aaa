"""Measures a spatial fit, pixel by pixel, since equal values can lie in different classes."""

from time import perf_counter

from fcmseg.algorithms.spatial.fit import fit_spatially
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk
from fcmseg.core.samples import Samples
from fcmseg.image import Image
from fcmseg.measures import Measures
from fcmseg.options import Options
from fcmseg.result import Result
from fcmseg.steps import gather_warnings, palette_of


def segment_spatially(
    image: Image, pixels: Chunk, survey: Samples, options: Options, backend: Backend, started: float
) -> Result | None:
    """None where the answer is plain fuzzy c-means. `started` is from `perf_counter`."""
    found = fit_spatially(image, pixels, survey, options, backend)
    if found is None:
        return None
    model, labels, memberships = found
    assert model.fit is not None
    fitted = perf_counter()
    palette = palette_of(model, image)
    measures = Measures.of(pixels, labels, palette, survey.extent, survey.sweeps)
    return Result(
        source=image,
        options=options,
        model=model,
        labels=labels.reshape(image.shape),
        palette=palette,
        measures=measures,
        objective=model.fit.history[-1],
        fuzzy=memberships,
        seconds={"fit": fitted - started, "label": perf_counter() - fitted},
        warnings=gather_warnings(image, options, model, None, measures),
    )
