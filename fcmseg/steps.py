"""The steps around a fit, which an image in memory and an image in chunks share."""

from fcmseg.advice import advise
from fcmseg.arrays import Array
from fcmseg.core.chunks import Chunk, in_dtype
from fcmseg.core.features import to_gray
from fcmseg.core.workspace import Workspace
from fcmseg.errors import InputError
from fcmseg.image import Image
from fcmseg.measures import Measures
from fcmseg.model import Model, PixelType
from fcmseg.options import ALGORITHMS, Options
from fcmseg.threads import Threads


def pixels_of(image: Image, gray: bool, threads: Threads) -> Chunk:
    return unchecked_pixels(image, gray, threads).finite(threads)


def unchecked_pixels(image: Image, gray: bool, threads: Threads) -> Chunk:
    pixels = Chunk.of_pixels(image.pixels, image.valid)
    return to_gray(pixels, threads) if gray else pixels


def check_joinable(pixel_type: PixelType, image: Image) -> None:
    if (found := PixelType.of(image.pixels)) != pixel_type:
        raise InputError(
            f"--joint needs images of one kind, but one has {pixel_type} and another "
            f"{found}. Fit each kind on its own."
        )


def palette_of(model: Model, image: Image) -> Array:
    return in_dtype(model.centers, image.pixels.dtype.newbyteorder("="))


def fitted_objective(model: Model, given: Model | None) -> float | None:
    """The objective, if the model was fitted to these samples and its last pass found it."""
    fit = None if given else model.fit
    return fit.history[-1] if fit is not None and fit.history and fit.converged else None


def measure_objective(
    model: Model, samples: Chunk, measures: Measures, workspace: Workspace
) -> float:
    """Those of several chunks add up. `measures` are of these samples."""
    if model.rule.thresholds is not None:
        return measures.squared_error
    if measures.rmse == 0 and (model.centers == measures.palette).all():
        return 0.0  # a pass would add the least distance that keeps its reciprocals finite
    loaded = workspace.load(samples, model.features)
    return model.features.in_metric_units(model.rule.objective(loaded, model.state))


def gather_warnings(
    image: Image, options: Options, model: Model, given: Model | None, measures: Measures
) -> list[str]:
    warnings = [*image.notices, *(model.fit.warnings if model.fit else ())]
    if given:
        return warnings
    return warnings + options.warnings(model.by_value) + advise(measures, options)


def why_not_in_chunks(algo: str) -> str | None:
    if not ALGORITHMS[algo].spatial:
        return None
    return (
        f"under {algo} a pixel's class depends on its neighbours' at every iteration, so "
        "chunks would leave seams; --algo fcm has none"
    )
