"""Imports point one way, and each library stays in the part that it serves."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter

import pytest

from tests.data import ROOT

# A part may import only from the rows below its own. docs/architecture.md describes them.
LAYERS = [
    "__init__ __main__",
    "cli",
    "bench",
    "api estimator",
    "batch",
    "report",
    "pipeline",
    "result algorithms",
    "model objects",
    "core io",
    "backends",
    "image keywords driver",
    "options",
    "threads",
    "arrays errors records",
]
DEPTH = {part: depth for depth, row in enumerate(LAYERS) for part in row.split()}
HOMES = {
    "cc3d": {"objects/parts"},
    "edt": {"objects/watershed"},
    "click": {"cli", "bench/scripts"},
    "rich": {"cli", "bench/scripts"},
    "pycuda": {"backends/cuda"},
    "dask": {"pipeline/dask_arrays", "pipeline/passes"},
    "distributed": {"pipeline/cluster"},
    "imageio": {"io/formats/imageio", "bench/scripts"},
    "tifffile": {"io/formats/tiff", "io/formats/jpeg2000", "io/formats/gdal"},
    "nibabel": {"io/formats/nifti", "io/formats/mgh", "io/formats/dicom", "io/formats/png"},
    "pydicom": {"io/formats/dicom"},
    "nrrd": {"io/formats/nrrd"},
    "rasterio": {"io/formats/gdal"},
    "sklearn": {"estimator"},
    "xarray": {"io/data_arrays"},
    "zarr": {"io/formats/zarr"},
}


def imports():
    """(file, dotted name) for every import, those inside functions too."""
    for path in sorted((ROOT / "fcmseg").rglob("*.py")):
        file = path.relative_to(ROOT / "fcmseg").with_suffix("").as_posix()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_down():
    upward = []
    for file, name in imports():
        package, _, inside = name.partition(".")
        source, target = file.split("/")[0], inside.split(".")[0]
        if package == "fcmseg" and target not in (source, "__version__"):
            upward += [(file, name)] * (DEPTH[target] <= DEPTH[source])
    assert upward == []


@pytest.mark.parametrize("library", HOMES)
def test_a_library_stays_at_home(library):
    users = {file for file, name in imports() if name.split(".")[0] == library}
    assert users
    assert {file for file in users if not file.startswith(tuple(HOMES[library]))} == set()


def test_no_module_imports_itself_through_others():
    files = [*(ROOT / "fcmseg").rglob("*.py"), *(ROOT / "fcmseg").rglob("*.pyi")]
    modules = {path.relative_to(ROOT).with_suffix("").as_posix() for path in files}
    graph = defaultdict(set)
    for file, name in imports():
        path = name.replace(".", "/")
        parent = path.rpartition("/")[0]
        homes = path, f"{path}/__init__", parent, f"{parent}/__init__"
        # The package's own __init__ imports the API only when it is used.
        if file != "__init__" and (home := next(filter(modules.__contains__, homes), None)):
            graph[f"fcmseg/{file}"].add(home)

    assert len(list(TopologicalSorter(graph).static_order())) > 100
