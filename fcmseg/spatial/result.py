"""Measures a spatial fit, pixel by pixel, since equal values can lie in different classes."""

from time import perf_counter

from fcmseg.advice import advise
from fcmseg.backends.protocol import Backend
from fcmseg.image import Image
from fcmseg.measures import Measures
from fcmseg.options import Options
from fcmseg.result import Result
from fcmseg.samples.chunks import Chunk, in_dtype
from fcmseg.samples.survey import Survey
from fcmseg.spatial.fit import fit_spatially


def segment_spatially(
    image: Image, pixels: Chunk, survey: Survey, options: Options, backend: Backend, started: float
) -> Result | None:
    """None where the answer is plain fuzzy c-means. `started` is from `perf_counter`."""
    extent = survey.extent  # which refuses an image without valid pixels
    found = fit_spatially(image, pixels, survey, options, backend)
    if found is None:
        return None
    model, fit, labels, memberships = found
    fitted = perf_counter()
    palette = in_dtype(model.centers, image.pixels.dtype.newbyteorder("="))
    measures = Measures.of(pixels, labels, palette, extent, survey.sweeps)
    return Result(
        source=image,
        options=options,
        model=model,
        labels=labels.reshape(image.shape),
        palette=palette,
        measures=measures,
        objective=fit.history[-1],
        fuzzy=memberships,
        seconds={"fit": fitted - started, "label": perf_counter() - fitted},
        warnings=[*image.notices, *fit.warnings, *options.warnings(), *advise(measures, options)],
    )
