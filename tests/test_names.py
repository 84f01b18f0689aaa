"""What a caller in Python meets first: the public names, their help, and errors in their words."""

import ast
import doctest
import inspect
import pydoc
import re
import subprocess
import sys
import typing

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import fcmseg
from fcmseg.api.files import SAVING
from fcmseg.keywords import in_keywords
from fcmseg.options import APPLIED, CHOICES, DEFAULTS
from tests.data import ROOT
from tests.photos import photo

IRIS = load_iris().data
GREY = np.random.default_rng(0).integers(256, size=(20, 20), dtype=np.uint8)
ESTIMATOR = "fit fit_transform predict predict_proba transform score"
DOCUMENTED = [
    fcmseg.segment,
    fcmseg.FuzzyCMeans,
    fcmseg.Model.from_dict,
    fcmseg.Result.save,
    fcmseg.Result.objects,
    *(getattr(fcmseg.FuzzyCMeans, name) for name in ESTIMATOR.split()),
]


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


def test_dir_and_help_show_every_public_name():
    assert [name for name in dir(fcmseg) if name[0] != "_"] == sorted(fcmseg.__all__)
    page = pydoc.plain(pydoc.render_doc(fcmseg))
    for heading in "segment(array", "class Result(", "class Model(", "class FuzzyCMeans(":
        assert heading in page


def test_scikit_learn_is_needed_only_for_the_estimator():
    run = python(
        "import sys, fcmseg; assert 'numpy' not in sys.modules; fcmseg.segment([[1, 2, 9]], 2);"
        "print({'sklearn', 'xarray', 'pandas', 'fcmseg.batch'} & {*sys.modules})"
    )
    assert run.stdout == "set()\n"
    run = python(
        "import sys; sys.modules['sklearn'] = None; from fcmseg import *; print(Result);"
        "from fcmseg import FuzzyCMeans"
    )
    assert "Result" in run.stdout
    assert run.stderr.endswith("needs the sklearn extra (pip install 'fcmseg[sklearn]').\n")


@pytest.mark.parametrize("function", DOCUMENTED, ids=lambda function: function.__qualname__)
def test_each_parameter_is_documented_in_its_place(function):
    section = re.search(r"Parameters\n-+\n(.*?)\n\n", inspect.getdoc(function), re.DOTALL)[1]
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert re.findall(r"^(\w+) :", section, re.MULTILINE) == names


@pytest.mark.parametrize("name", ["segment", "FuzzyCMeans"])
def test_the_docstrings_examples(name):
    (example, *_) = doctest.DocTestFinder().find(getattr(fcmseg, name))
    failed, attempted = doctest.DocTestRunner().run(example)
    assert (failed, attempted > 0) == (0, True)


def test_the_keywords_have_the_commands_defaults_and_choices():
    parameters = inspect.signature(fcmseg.segment).parameters
    left_open = dict.fromkeys(["clusters", *APPLIED])  # to the algorithm, or to a model
    assert {name: parameters[name].default for name in DEFAULTS} == DEFAULTS | left_open
    for name, choices in CHOICES.items():
        entry = re.search(rf"^{name} : .*\n(    .*\n)*", inspect.getdoc(fcmseg.segment), re.M)[0]
        assert all(f'"{choice}"' in entry for choice in choices)
        annotation = parameters[name].annotation
        for part in annotation, *typing.get_args(annotation):
            if typing.get_origin(part) is typing.Literal:
                assert typing.get_args(part) == choices


def test_what_may_be_a_table_is_not_guessed():
    with pytest.raises(fcmseg.InputError, match=r"150 x 4 .*FuzzyCMeans, or give channel_axis=-1"):
        fcmseg.segment(IRIS, 3)
    rows = fcmseg.segment(IRIS, 3, channel_axis=-1, metric="euclidean")
    assert rows.counts.tolist() == [50, 60, 40]
    assert fcmseg.segment(pd.DataFrame(IRIS), 3).labels.shape == (150,)
    assert fcmseg.segment(IRIS, model=rows.model).labels.tolist() == rows.labels.tolist()
    assert fcmseg.segment(IRIS, 3, mask=IRIS[:, 0] > 5).labels.shape == (150,)
    assert fcmseg.segment(IRIS, 3, mask=IRIS > 1).labels.shape == (150, 4)
    assert fcmseg.segment(IRIS, 3, channel_axis=None).labels.shape == (150, 4)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int64", "float32", "float64"])
def test_a_narrow_crop_of_an_image_is_no_table(dtype):
    strip = photo("camera")[:, 200:220].astype(dtype)
    assert fcmseg.segment(strip, 3).labels.shape == (512, 20)


def test_a_narrow_crop_of_noise_is_no_table_in_a_type_for_pixels():
    strip = np.random.default_rng(0).integers(900, size=(200, 8), dtype=np.uint16)
    assert fcmseg.segment(strip, 3).labels.shape == strip.shape


def test_an_array_for_init_is_the_centers():
    start = np.array([[10.0], [90], [250]])
    found, expected = (fcmseg.segment(GREY, **{name: start}) for name in ("init", "centers"))
    assert found.options == expected.options
    assert np.array_equal(found.centers, expected.centers)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"m": 2}, "segment has no keyword m. Did you mean fuzziness?"),
        ({"maxiter": 2}, "segment has no keyword maxiter. Did you mean max_iter?"),
        ({"max_iter": 0}, "max_iter must be a whole number of at least 1, not 0."),
        ({"fuzziness": 1}, 'not 1. For hard classes, use algo="kmeans".'),
        ({"clusters": np.arange(3)}, "clusters takes one value, not a ndarray."),
        ({"clusters": 5, "init": [1, 9]}, "init gives 2 classes, and clusters asks for 5."),
        ({"init": [1, 9], "centers": [1, 9]}, "init and centers both give the centers."),
        ({"fixed": True}, "fixed holds the centers that centers gives."),
        ({"threads": "2"}, "threads must be a whole number of at least 1, not '2'."),
        ({"device": 1}, "device must be auto, cpu, cuda or cuda:N, not 1."),
        ({"model": {}}, "model must be a Model or a report's path, not dict."),
        ({"bands": [1]}, "bands says how to read a file, and the input is an array."),
        ({"mask": "mask.png"}, "mask can be a path only if the image is one."),
    ],
    ids=str,
)
def test_an_error_names_keywords(keywords, message):
    with pytest.raises(fcmseg.OptionError, match=re.escape(message)):
        fcmseg.segment(GREY, **keywords)


def test_notes_and_warnings_name_keywords():
    image = np.pad(np.random.default_rng(0).normal(size=(40, 40)), 9, constant_values=-9999)
    result = fcmseg.segment(image, 4, max_iter=1, accelerate=False, separation=2)
    assert result.notes[0].endswith("Keep it with nodata=None.")
    assert result.warnings == [
        "Not converged after 1 iterations. Raise max_iter.",
        'separation has no effect with algo="fcm".',
    ]


def test_a_files_name_is_left_as_it_is():
    message = "Cannot open a--mask.png, --mask.png or ./-m: no."
    assert in_keywords(message) == message


def test_a_name_with_a_flag_among_its_words_is_left_as_it_is(tmp_path):
    path = tmp_path / "photo -c 3 --mask b.npy"
    with pytest.raises(fcmseg.InputError, match=re.escape(path.name)):
        fcmseg.segment(path)
    path.write_text("damaged")
    with pytest.raises(fcmseg.InputError, match=re.escape(path.name)):
        fcmseg.segment(tmp_path)
    np.save(path, GREY)
    result = fcmseg.segment(path, 2)
    result.save()
    with pytest.raises(fcmseg.OutputError, match=r"photo -c 3 --mask b_fcm2\..* with force=True"):
        result.save()


def test_a_results_errors_name_keywords():
    with pytest.raises(fcmseg.OptionError, match='does not go with algo="regions"'):
        fcmseg.segment(GREY, algo="regions").memberships()
    with pytest.raises(fcmseg.InputError, match=re.escape('use algo="sfcm" with objects().')):
        fcmseg.segment(np.stack([GREY] * 5), algo="regions")


def test_threads_may_be_a_numpy_integer():
    assert "2 threads" in fcmseg.segment(GREY, 2, threads=np.int64(2), device="cpu").device


def test_no_message_below_the_command_has_a_flag_without_a_keyword():
    # Only the command has these, or the code that speaks of them.
    commands_own = {"--joint", "--scheduler", "--skip-existing", "--all-bands", "--truth"}
    left = set()
    for part in "algorithms", "core", "io", "pipeline", "objects", "options.py", "image.py":
        for path in (ROOT / "fcmseg").glob(part if "." in part else f"{part}/**/*.py"):
            nodes = ast.walk(ast.parse(path.read_text()))
            texts = (node.value for node in nodes if isinstance(node, ast.Constant))
            for text in (each for each in texts if isinstance(each, str)):
                left.update(re.findall(r"(?<![`\w-])--[a-z][\w-]+", in_keywords(text, SAVING)))
    assert left <= commands_own
