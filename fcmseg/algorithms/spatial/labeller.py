"""Labels an input under a model with a spatial term, window by window and without seams."""

from dataclasses import replace

from fcmseg.algorithms.spatial import halo, sample_size
from fcmseg.algorithms.spatial.bias import estimate_fields
from fcmseg.algorithms.spatial.correction import BiasField, corrected_rows
from fcmseg.algorithms.spatial.fit import learn_term
from fcmseg.algorithms.spatial.mean_field import MeanField, SpatialMemberships, pass_counts
from fcmseg.algorithms.spatial.probe import load_features
from fcmseg.algorithms.spatial.sampling import Input, lattice_of, sample
from fcmseg.backends.protocol import Backend
from fcmseg.core.rules.fuzzy import FuzzyRule
from fcmseg.image import Image, Window
from fcmseg.model import Model
from fcmseg.options import USUAL_FUZZINESS, Options


class Labeller:
    """Labels windows of one input by a fixed number of passes, each of which reaches one pixel."""

    def __init__(
        self, model: Model, source: Input, backend: Backend, field: BiasField | None = None
    ) -> None:
        """Read the input for its bias `field` if that is needed and not given.

        A model of 0.1.0 has centers but no likelihood, which is then learned from the input too.
        """
        term, header = model.spatial, source.header
        assert term is not None
        if term.bias and field is None:
            reference = model.centers if term.reference is None else term.reference
            (field,), _ = estimate_fields([source], model, reference, backend)
        if isinstance(model.rule, FuzzyRule) and not (term.histograms or term.spreads):
            image = sample([source], [field], sample_size(header, len(model.centers)), model.gray)
            options = Options(algo=model.algo, smoothing=term.strength, bias=term.bias)
            model = learn_term(model, image, options, backend, fixed=True)
        self.field, self._model = field, model
        # That of the whole input, so that all windows share the neighbours' weights.
        self._lattice = lattice_of(header)
        self.halo = halo(header, sum(pass_counts(model.spatial or term, self._lattice.rank)))

    def label(self, image: Image, window: Window, part: Window, on: Backend) -> SpatialMemberships:
        """Return the classes of a `part` of `image`, which is the input's pixels in `window`.

        They are those of the whole input, except within `halo` of an edge that is not the input's.
        """
        model = self._model
        rows = corrected_rows(image, window, self.field, model.gray, on.threads)
        added_axes = self._lattice.image_shape[len(image.shape) :]
        lattice = replace(self._lattice, image_shape=image.shape + added_axes)
        planes, features = load_features(lattice, rows, model.features, on)
        del rows
        field = MeanField(model, planes, features)
        m = model.rule.m if isinstance(model.rule, FuzzyRule) else USUAL_FUZZINESS
        return SpatialMemberships(field, m, on.threads.count, part)
