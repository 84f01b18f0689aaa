import os
import shlex

import pytest

from fcmseg import __version__
from fcmseg.cli.segment import PARAMETERS, RECIPES
from fcmseg.cli.segment import segment as segment_command
from fcmseg.options import DEFAULTS, flag
from tests.cli.helpers import invoke, photo, python
from tests.data import ROOT

FLAGS = [name for parameter in PARAMETERS for name in parameter.opts if name.startswith("--")]
LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from fcmseg.cli import main
main(prog_name="fcmseg")
"""


def run_listing_modules(*arguments, **variables):
    process = python(LIST_MODULES, *arguments, env=os.environ | variables)
    printed, modules = process.communicate()
    assert process.returncode == 0, modules
    return printed, set(modules.split())


def test_help_is_grouped_and_shows_defaults_and_recipes():
    text = invoke("segment", "--help", terminal_width=78).stdout
    assert max(map(len, text.splitlines())) <= 80
    for expected in "\nMethod:", "\nReading:", "\nWriting:", "Recipes:", "default: fcm":
        assert expected in text


def test_every_setting_is_an_option_and_every_option_is_documented():
    assert set(map(flag, DEFAULTS)) <= set(FLAGS)
    manual = (ROOT / "docs" / "command.md").read_text()
    assert [name for name in FLAGS if f"`{name}" not in manual] == []


def test_recipes_parse():
    recipes = [line for line in RECIPES.splitlines() if "fcmseg segment" in line]
    assert recipes
    for recipe in recipes:
        assert segment_command.make_context("segment", shlex.split(recipe)[2:]).params["inputs"]


@pytest.mark.parametrize("arguments", [["--help"], ["segment", "--help"]])
def test_help_loads_no_heavy_library(arguments):
    printed, modules = run_listing_modules(*arguments)
    assert "Usage: fcmseg" in printed
    assert not modules & {"numpy", "rich"}


def test_completion_offers_choices_and_loads_no_heavy_library():
    printed, modules = run_listing_modules(
        _FCMSEG_COMPLETE="bash_complete", COMP_WORDS="fcmseg segment --algo k", COMP_CWORD="3"
    )
    assert printed.split() == ["plain,kmeans", "plain,kapur"]
    assert not modules & {"numpy", "rich"}


def test_a_photo_loads_only_what_it_needs():
    photo("a.jpg")
    _, modules = run_listing_modules("segment", "a.jpg")
    assert "numpy" in modules
    assert not modules & {"dask", "jinja2", "nibabel", "pycuda", "scipy", "tifffile"}
    assert not modules & {"fcmseg.io.grids", "fcmseg.io.slices"}


def test_a_shell_loop_loads_nothing_slow():
    photo("a.jpg")
    _, modules = run_listing_modules("segment", "a.jpg", "--algo", "ifcm", "-c", "3")
    assert "fcmseg.algorithms.cmeans" in modules
    assert not modules & {"numpy.ma", "numpy.random", "rich"}


def test_info_gives_versions_and_devices():
    text = invoke("info").stdout
    for expected in __version__, "numpy", "cpu", "cuda", "Memory budget":
        assert expected in text
    assert " \n" not in text
    assert __version__ in invoke("--version").stdout
