"""Turns the parameters of `fcmseg segment` into a plan, runs it and shows the outcomes."""

import os
import sys
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from fcmseg.batch import EXTRAS, OBJECT_OUTPUTS
from fcmseg.batch.plan import Plan, StandardInput, make_plan
from fcmseg.batch.request import STREAM, Reading, Request, Writing, default_budget
from fcmseg.batch.runner import run_plan
from fcmseg.cli.display import Display
from fcmseg.cli.terminal import printable
from fcmseg.errors import FcmsegError, OptionError
from fcmseg.io.centers import parse_centers, read_centers
from fcmseg.options import (
    APPLIED,
    DEFAULTS,
    MAX_NUMBER,
    Options,
    check_classes,
    check_has_classes,
    flag,
)
from fcmseg.report.document import read_model

Parameters = dict[str, Any]


def run(parameters: Parameters) -> bool:
    """Run the command, and return whether all went well. Only bad usage raises."""
    _reopen_closed_streams(parameters)
    display = Display(
        as_json=parameters["as_json"],
        quiet=parameters["quiet"],
        all_bands=parameters["all_bands"],
        image_on_stdout=parameters["output"] == STREAM,
        seeks_gpu=parameters["device"] == "auto" and parameters["scheduler"] is None,
    )
    names = parameters["inputs"]
    try:
        plan = _plan(parameters, display)
        names = [job.name for job in plan.jobs]
        _carry_out(plan, display)
    except OptionError as error:
        raise click.UsageError(printable(str(error)), click.get_current_context()) from None
    except FcmsegError as error:
        display.refuse(names, str(error))
    return not display.errors


def _reopen_closed_streams(parameters: Parameters) -> None:
    """Refuse a closed standard stream that is needed, and point the others to the null device.

    Otherwise an output would take the free descriptor, and a library's messages with it.
    """
    if sys.stdin is None and STREAM in parameters["inputs"]:
        raise click.UsageError("- reads standard input, which is closed. Send an image with <.")
    if sys.stdout is None and (parameters["output"] == STREAM or parameters["as_json"]):
        raise click.UsageError("Standard output is closed. Redirect it with > or |.")
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def _carry_out(plan: Plan, display: Display) -> None:
    summary = plan.summary
    with display.progress(len(plan.jobs)) as passes, closing(run_plan(plan, passes)) as outcomes:
        for outcome in outcomes:
            display.show(outcome)
            summary.add(outcome.report)
    for warning in summary.warnings():
        display.warn(warning)
    try:
        display.wrote(summary.write())
    except FcmsegError as error:
        display.error(str(error))
    display.summarise()


def _plan(parameters: Parameters, display: Display) -> Plan:
    parameters = parameters | {"accelerate": not parameters["no_accelerate"]}
    parameters |= _centers(parameters)
    options = Options.of(**_pick(parameters, DEFAULTS))
    reading, writing = _reading(parameters), _writing(parameters)
    model = None
    if parameters["model"] is not None:
        check_has_classes(options.algo, "--model")
        model, saved, bands = read_model(Path(parameters["model"]))
        for name in _overruled(options, saved):
            display.warn(f"{flag(name)} has no effect with --model.")
        given = {name: getattr(options, name) for name in ["peak", *_given(APPLIED)]}
        options = replace(saved, **given)
        reading = replace(reading, bands=reading.bands or bands)
    # Marks bring their own numbers, which are known only once they are read.
    if writing.object_classes and not reading.train:
        most = options.max_classes if options.algorithm.fit else MAX_NUMBER
        numbers = model.class_numbers if model else range(1, most + 1)
        check_classes(writing.object_classes, numbers, "--objects")
    if writing.tag and writing.output:
        display.warn("--tag has no effect with -o, which gives the whole name.")
    request = Request(
        options=options,
        reading=reading,
        writing=writing,
        memory=parameters["memory"] or default_budget(),
        **_pick(parameters, ["joint", "model", "device", "threads", "scheduler"]),
    )
    if model is None:
        display.expect(options.warnings())
    inputs = parameters["inputs"]
    stdin = _standard_input() if STREAM in inputs else None
    return make_plan(inputs, request, model, stdin, display.warn)


def _centers(parameters: Parameters) -> Parameters:
    """Return the settings that --centers gives: a list, a file, or a file for each input."""
    text = parameters["centers"]
    if text is not None and parameters["model"] is not None:
        raise OptionError("--centers and --model both give the classes. Give one of them.")
    listed = None if text is None else parse_centers(text)
    if text is None or listed:
        return {"centers": listed, "centers_file": None}
    if "{dir}" not in text and "{stem}" not in text:
        return {"centers": read_centers(Path(text)), "centers_file": text}
    return {"centers": None, "centers_file": text, "clusters": "auto"}


def _reading(parameters: Parameters) -> Reading:
    given = _pick(parameters, (field.name for field in fields(Reading)))
    for name in "nodata", "channel_axis":
        given[name] = None if given[name] == "none" else given[name]
    return Reading(**given)


def _writing(parameters: Parameters) -> Writing:
    if parameters["output"] == STREAM:
        if parameters["as_json"]:
            raise OptionError("--json and -o - both need standard output. Give -o a file name.")
        if sys.stdout.isatty():
            raise OptionError("-o - would write an image to the terminal. Redirect it with > or |.")
    asked = parameters | dict.fromkeys(OBJECT_OUTPUTS, parameters["objects"])
    given = parameters | {"extras": tuple(kind for kind in EXTRAS if asked[kind])}
    return Writing(**_pick(given, (field.name for field in fields(Writing))))


def _overruled(given: Options, saved: Options) -> list[str]:
    """Return the settings on the command line that differ from the model's."""
    names = _given(name for name in DEFAULTS if name not in APPLIED)
    return [name for name in names if getattr(given, name) != getattr(saved, name)]


def _given(names: Iterable[str]) -> list[str]:
    """Return those of the settings that are on the command line."""
    source_of = click.get_current_context().get_parameter_source
    return [name for name in names if source_of(name) is ParameterSource.COMMANDLINE]


def _standard_input() -> StandardInput:
    if sys.stdin.isatty():
        raise OptionError("- reads an image from standard input. Send one with < or |.")
    content = sys.stdin.buffer.read()
    with suppress(OSError):
        status = os.fstat(sys.stdin.fileno())
        return StandardInput(content, (status.st_dev, status.st_ino))
    return StandardInput(content)


def _pick(parameters: Parameters, names: Iterable[str]) -> Parameters:
    return {name: parameters[name] for name in names}
