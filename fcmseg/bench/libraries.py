"""Other libraries, each called as its documentation shows, from pixels to centers and labels."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

import numpy as np

from fcmseg.arrays import Array

CentersAndLabels = tuple[Array, Array]


@dataclass(frozen=True)
class Library:
    name: str
    module: str
    # (module, points, clusters), and for FCM the number of iterations
    call: Callable[..., CentersAndLabels]
    install: str = "pip install 'fcmseg[bench]'"

    def load(self) -> ModuleType | None:
        try:
            return import_module(self.module)
        except ImportError:
            return None


def _fuzzy_c_means(
    fcmeans: ModuleType, points: Array, clusters: int, iterations: int
) -> CentersAndLabels:
    # The lowest tolerance that it accepts, so that it runs every iteration.
    model = fcmeans.FCM(n_clusters=clusters, max_iter=iterations, error=1e-9, random_state=0)
    model.fit(points.astype(np.float64))
    return model.centers, model.u.argmax(axis=1)


def _scikit_fuzzy(
    skfuzzy: ModuleType, points: Array, clusters: int, iterations: int
) -> CentersAndLabels:
    data = points.T.astype(np.float64)
    centers, shares, *_ = skfuzzy.cmeans(data, clusters, 2, error=0, maxiter=iterations, seed=0)
    return centers, shares.argmax(axis=0)


def _faiss(faiss: ModuleType, points: Array, clusters: int) -> CentersAndLabels:
    points = points.astype(np.float32, order="C")
    model = faiss.Kmeans(points.shape[1], clusters)
    model.train(points)
    return model.centroids, model.index.search(points, 1)[1].ravel()


def _scikit_learn(cluster: ModuleType, points: Array, clusters: int) -> CentersAndLabels:
    model = cluster.KMeans(clusters, random_state=0).fit(points.astype(np.float32))
    return model.cluster_centers_, model.labels_


def _opencv(cv2: ModuleType, points: Array, clusters: int) -> CentersAndLabels:
    points = points.astype(np.float32, order="C")
    # Its tutorial's rule: until no center moves by one level of 255.
    level = (float(points.max()) - float(points.min())) / 255
    stop = cv2.TERM_CRITERIA_EPS + cv2.TERM_CRITERIA_MAX_ITER, 100, level
    cv2.setRNGSeed(0)
    _, labels, centers = cv2.kmeans(points, clusters, None, stop, 1, cv2.KMEANS_PP_CENTERS)
    return centers, labels.ravel()


def _multi_otsu(filters: ModuleType, points: Array, clusters: int) -> CentersAndLabels:
    values = points.ravel()
    labels = np.digitize(values, filters.threshold_multiotsu(values, clusters), right=True)
    return (np.bincount(labels, values) / np.bincount(labels))[:, None], labels


# It pins an old NumPy, with which it would replace ours.
_WITHOUT_PINS = "pip install pydantic tabulate tqdm typer && pip install --no-deps fuzzy-c-means"

FUZZY_C_MEANS = Library("fuzzy-c-means", "fcmeans", _fuzzy_c_means, _WITHOUT_PINS)
FCM = (FUZZY_C_MEANS, Library("scikit-fuzzy", "skfuzzy", _scikit_fuzzy))
KMEANS = (
    Library("faiss", "faiss", _faiss),
    Library("scikit-learn", "sklearn.cluster", _scikit_learn),
    Library("OpenCV", "cv2", _opencv),
)
OTSU = (Library("scikit-image", "skimage.filters", _multi_otsu),)
