"""Adds the neighbour term and the bias field to a model that was fitted by value."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fcmseg import algorithms
from fcmseg.algorithms.spatial import likelihood, max_halo, sample_size
from fcmseg.algorithms.spatial.bias import estimate_fields
from fcmseg.algorithms.spatial.correction import BiasField, corrected_rows
from fcmseg.algorithms.spatial.guides import MAX_CORRELATION, Guide, find_guide
from fcmseg.algorithms.spatial.mean_field import MAX_STRENGTH, USUAL_STRENGTH, MeanField
from fcmseg.algorithms.spatial.probe import Probe, on_host
from fcmseg.algorithms.spatial.sampling import Input, lattice_of, sample
from fcmseg.arrays import Array
from fcmseg.backends.protocol import Backend
from fcmseg.core.chunks import Chunk, Held
from fcmseg.core.marks import ByNumber
from fcmseg.core.samples import Samples, collect
from fcmseg.core.space import white_of
from fcmseg.image import Image, Window
from fcmseg.model import Model, SpatialTerm
from fcmseg.options import Options
from fcmseg.threads import Threads


def add_spatial_term(
    model: Model, inputs: Sequence[Input], samples: Samples, options: Options
) -> tuple[Model, Sequence[BiasField | None]]:
    """Return the inputs' model with the spatial term that the options ask for, and their fields.

    `model` was fitted to their `samples`. Each input is read once, and again for `--bias`.
    """
    header, extent, backend = inputs[0].header, samples.extent, samples.backend
    no_fields = [None] * len(inputs)
    is_one_class = options.clusters == "auto" and len(model.centers) == 1
    has_space = any(any(max_halo(each.header)) for each in inputs)
    if is_one_class or not has_space or (extent.low == extent.high).all():
        return model, no_fields
    fixed, gray = model.numbers is not None, model.gray
    size = sample_size(header, max(options.max_classes, len(model.centers)))
    if not options.bias:
        image = sample(inputs, no_fields, size, gray, extent.pixels)
        model = learn_term(model, image, options, backend, fixed=fixed)
        centers = model.centers if fixed else model.centers.clip(extent.low, extent.high)
        return replace(model, centers=centers), no_fields

    is_given = fixed and header.marks is None
    fields, reference = estimate_fields(inputs, model, model.centers if is_given else None, backend)
    image = sample(inputs, fields, size, gray, extent.pixels)
    if not is_given and not all(field.is_flat for field in fields):
        model = algorithms.fit(
            collect(Held([Chunk.of_pixels(image.pixels, image.valid)]), backend),
            options,
            pixel_type=model.pixel_type,
            # The sample is in floats, which do not tell the full intensity of the input's type.
            peak=header.peak or white_of(extent.high, None),
            marks=partial(_marks, inputs, fields, gray) if fixed else None,
        )
    model = learn_term(model, image, options, backend, fixed=fixed)
    assert model.spatial
    return replace(model, spatial=model.spatial._replace(reference=reference)), fields


def learn_term(
    model: Model, image: Image, options: Options, backend: Backend, *, fixed: bool
) -> Model:
    """Return the model with a spatial term for a sample whose bias is removed.

    Unless they are `fixed`, classes that were fitted to noise give way to those under it.
    """
    rows = Chunk.of_pixels(image.pixels, image.valid)
    probe = Probe(lattice_of(image), rows, model.features, options.seed, backend)
    by_value = [_by_value(model, probe.read(probe.features, at)) for at in probe.pairs]
    labels, strength, coherence = by_value[0], options.strength, probe.coherence(*by_value)
    if is_auto := strength == "auto":
        strength = USUAL_STRENGTH * max(coherence, 0)
    spreads = likelihood.spreads_of(model, probe.values, labels, weighted=not fixed)
    term = SpatialTerm(float(strength), options.bias, spreads=spreads)
    smooth, centers = replace(model, spatial=term), model.feature_centers
    if options.strength and (guide := find_guide(probe, centers, by_value, options, fixed=fixed)):
        smooth = _under_noise(model, probe, guide, by_value, options, fixed=fixed) or smooth
    assert smooth.spatial
    if smooth.spatial.strength and not (is_auto and _erases_a_class(smooth, probe)):
        return smooth
    return replace(model, spatial=term._replace(strength=0.0)) if options.bias else model


def _erases_a_class(model: Model, probe: Probe) -> bool:
    """Return whether an image so small that all of it is probed has a class without pixels."""
    if not probe.is_complete:
        return False
    classes = probe.read(MeanField(model, probe.planes, probe.features).classes)[0]
    return bool(np.count_nonzero(np.bincount(classes)) < len(model.centers))


def _under_noise(
    model: Model,
    probe: Probe,
    guide: Guide,
    by_value: list[Array],
    options: Options,
    *,
    fixed: bool,
) -> Model | None:
    """Return the model of a guide's classes, learned from its labels and once more from their own.

    A second time mends the guide's blurred edges. More would let a class creep over its rim.
    Return None if those labels overrule structure in the labels `by_value`.
    """
    term = SpatialTerm(USUAL_STRENGTH, options.bias, 1 + guide.blurs)
    first = likelihood.learn(replace(model, spatial=term), probe, guide.labels, fixed=fixed)
    classes = MeanField(first, probe.planes, probe.features).classes
    paired = [probe.read(classes, at)[0].astype(np.intp) for at in probe.pairs]
    # Noise that is not white adjoins too, and would pass for structure.
    if (
        options.strength == "auto"
        and guide.is_white
        and _overrules_structure(probe, paired, by_value)
    ):
        return None
    # Fine structure lowers the agreement, and small objects on a wide ground the coherence.
    order = probe.agreement(*paired) * probe.coherence(*paired)
    learned = likelihood.learn(first, probe, paired[0], fixed=fixed)
    assert learned.spatial
    strength = MAX_STRENGTH * order**2 if options.strength == "auto" else options.strength
    fit, count = model.fit, len(learned.centers)
    if fit and not fixed:  # what it said of the number of classes no longer holds
        warnings = [] if fit.converged else [options.unconverged()]
        if options.clusters != "auto" and count < options.clusters:
            warnings.append(
                f"The image's regions give only {count} of the {options.clusters} classes."
            )
        fit = replace(fit, scores=None, warnings=tuple(warnings))
    return replace(learned, spatial=learned.spatial._replace(strength=strength), fit=fit)


def _overrules_structure(probe: Probe, smooth: list[Array], by_value: list[Array]) -> bool:
    """Return whether the pixels that smoothing relabels adjoin each other more than noise would."""
    inside, size = probe.paired & (smooth[0] == smooth[1]), int(by_value[0].max()) + 1
    cells, shape = smooth[0] * size + by_value[0], (int(smooth[0].max()) + 1, size)
    counts, repeats = (
        np.bincount(cells[chosen], minlength=math.prod(shape)).reshape(shape)
        for chosen in (inside, inside & (by_value[0] == by_value[1]))
    )
    is_changed = np.arange(size) != counts.argmax(axis=1, keepdims=True)
    by_chance = counts**2 / counts.sum(axis=1, keepdims=True).clip(min=1)
    changed = counts[is_changed].sum()
    return bool((repeats - by_chance)[is_changed].sum() > MAX_CORRELATION * changed)


def _by_value(model: Model, features: Array) -> Array:
    """Return the index of the class that a model gives to each column of features."""
    rule, state = model.rule, model.state
    return on_host(features).labels(rule.kernel(state), rule.parameters(state)).astype(np.intp) - 1


def _marks(
    inputs: Sequence[Input],
    fields: Sequence[BiasField | None],
    gray: bool,
    work: Callable[[Chunk, Array], ByNumber],
) -> Iterator[ByNumber]:
    """Yield `work` on each window's marked pixels, with their bias removed."""
    for source, field in zip(inputs, fields, strict=True):
        yield from source.map(partial(_on_marks, work, field, gray))


def _on_marks(
    work: Callable[[Chunk, Array], ByNumber],
    field: BiasField | None,
    gray: bool,
    image: Image,
    window: Window,
) -> ByNumber:
    assert image.marks is not None
    values, _, valid = corrected_rows(image, window, field, gray, Threads(1))
    marks = image.marks.reshape(-1)
    at = np.flatnonzero(marks)
    return work(Chunk(values[at], None, None if valid is None else valid[at]), marks[at])
