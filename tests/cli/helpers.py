"""Runs the command, and makes small inputs for it."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import PIL.Image
from click.testing import CliRunner

from fcmseg.cli import main

COMMAND = [sys.executable, "-m", "fcmseg"]
COLOURS = np.array([[30, 40, 50], [200, 60, 60], [120, 220, 230]])


def invoke(*arguments, status=0, **more):
    run = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, **more)
    assert run.exit_code == status, run.stderr
    assert "Traceback" not in run.stderr
    assert "fault of its own" not in run.stderr, run.stdout
    return run


def segment(*arguments, **more):
    return invoke("segment", *arguments, **more)


def reports(*arguments, **more):
    lines = segment("--json", *arguments, **more).stdout.splitlines()
    return [json.loads(line, parse_constant=_refuse_constant) for line in lines]


def report(*arguments, **more):
    (only,) = reports(*arguments, **more)
    return only


def python(script, *arguments, **more):
    """Start `script` in a process of its own."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-c", script, *arguments], **pipes, **more)


def stripes(shape=(12, 18)):
    """Classes 0, 1 and 2, from left to right."""
    return np.broadcast_to(np.arange(shape[-1]) * 3 // shape[-1], shape)


def photo(name, seed=0, shape=(12, 18)):
    """Write three noisy colours side by side, and return the pixels."""
    noise = np.random.default_rng(seed).integers(-9, 10, (*shape, 3))
    return save(name, (COLOURS[stripes(shape)] + noise).astype(np.uint8))


def save(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(name)
    return pixels


def load(name, mode=None):
    with PIL.Image.open(name) as picture:
        return np.array(picture.convert(mode) if mode else picture)


def files(folder="."):
    """Every file below `folder`, hidden ones too, with its bytes."""
    found = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


def _refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")
