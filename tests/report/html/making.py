"""Pages, made as a user makes them."""

import json
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from fcmseg.cli import main


def run(*arguments, status=0):
    """The reports of a run with --html."""
    arguments = ["segment", *map(str, arguments), "--html", "--json", "--device", "cpu"]
    outcome = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return [json.loads(line) for line in outcome.stdout.splitlines()]


def saved(path, array):
    np.save(path, array)
    return path


def page_for(folder, array, *options, name="image"):
    """The page and the report for an array."""
    (report,) = run(saved(folder / f"{name}.npy", array), *options)
    return Path(report["outputs"]["html"]), report
