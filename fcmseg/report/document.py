"""The report of one input: strict JSON, and the stored format that `--model` reads."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fcmseg import __version__
from fcmseg.errors import InputError
from fcmseg.image import Image, full_scale, pixel_size, size_unit
from fcmseg.io.metadata import bands_of, metadata_of
from fcmseg.model import Model
from fcmseg.options import DEFAULTS, Options, check_has_classes
from fcmseg.result import Result

FORMAT = 1

Report = dict[str, Any]


def build_report(result: Result, name: str, outputs: dict[str, Path], settings: Report) -> Report:
    """Describe `result`, which came from the input `name` under `settings`."""
    source, fit = result.header, result.model.fit
    size, unit = physical_size(source)
    bands = bands_of(source)
    # What a report says of bands goes by their numbers in the file.
    empty = sorted(bands[index].number - 1 for index in result.findings.empty_bands)
    numbered = replace(result, findings=replace(result.findings, empty_bands=tuple(empty)))
    report = {
        "format": FORMAT,
        "version": __version__,
        "input": name,
        "outputs": {kind: str(path) for kind, path in outputs.items()},
        "shape": source.shape,
        "axes": source.axes,
        "channels": source.channels,
        "bands": [{"number": band.number, "name": band.name} for band in bands],
        "dtype": source.pixels.dtype.name,
        "algo": result.options.algo,
        "clusters": len(result.centers),
        "options": settings,
        "centers": result.centers,
        "counts": result.counts,
        "classes": _measure_classes(result, size),
        "size_unit": unit,
        "model": result.model.to_dict(),
        "screening": _describe_screening(numbered),
        "psnr": result.psnr,
        "rmse": result.rmse,
        "peak": result.peak,
        "objective": result.objective,
        "iterations": result.iterations,
        "converged": result.converged,
    }
    where_they_apply = {
        "hex": _hex_colours(result),
        "fuzziness": result.fuzziness,
        "metric": result.metric,
        "thresholds": result.thresholds,
        "entropy": fit and fit.entropy,
        "entropy_thresholds": fit and fit.entropy_thresholds,
        "validity": result.validity,
        "cluster_scores": fit and fit.scores,
        "strength": _strength(result),
    }
    report |= {key: value for key, value in where_they_apply.items() if value is not None}
    report |= {"device": result.device, "seconds": result.seconds}
    report |= {"notes": [*metadata_of(source).notes, *numbered.notes], "warnings": result.warnings}
    return dict(plain(report))


def _hex_colours(result: Result) -> list[str] | None:
    """Return the colour that each class is painted in, if the image is a colour picture."""
    source, palette = result.header, result.palette
    is_picture = metadata_of(source).rgb and source.subject in ("picture", "array")
    is_as_stored = [band.number for band in bands_of(source)] == [1, 2, 3]
    if not (is_picture and is_as_stored and palette.shape[1] == 3 and palette.dtype.kind == "u"):
        return None
    levels = np.rint(palette / (source.peak or full_scale(palette.dtype)) * 255).clip(max=255)
    return [f"#{colour.tobytes().hex()}" for colour in levels.astype(np.uint8)]


def _strength(result: Result) -> float | None:
    """Return the neighbours' strength in the fit of an algorithm that can heed them."""
    term = result.model.spatial
    if result.model.fit is None or "smoothing" not in result.options.algorithm.settings:
        return None
    return term.strength if term else 0.0


def physical_size(image: Image) -> tuple[float | None, str | None]:
    """Return the area or volume of one pixel and its unit, if the file gives true lengths."""
    lengths = zip(image.axes, image.shape, strict=True)
    if any(length > 1 and axis not in "XYZ" for axis, length in lengths):
        return None, None  # a sum over time is no object's size
    return pixel_size(image), size_unit(image)


def plain(value: Any) -> Any:
    """Return `value` in JSON's own types, with null for a number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        value = (value.astype(float) if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def to_json(report: Report) -> str:
    """Return the report as one line of strict JSON."""
    return json.dumps(report, allow_nan=False)


def to_document(report: Report) -> str:
    """Return the report as JSON with a line for each key, and not for each number."""
    return "{\n" + ",\n".join(f"  {to_json({key: report[key]})[1:-1]}" for key in report) + "\n}\n"


def read_report(path: Path) -> Report:
    """Read a stored report, or raise `InputError` for any other file."""
    remedy = "Give the .json file that fcmseg segment wrote."
    try:
        report = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot open {path}: {error.strerror}. {remedy}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON. {remedy}") from error
    stored = report.get("format") if isinstance(report, dict) else None
    if isinstance(stored, int) and stored > FORMAT:
        raise InputError(
            f"{path} has format {stored}, which is newer than the format {FORMAT} that "
            f"fcmseg {__version__} reads. Upgrade fcmseg."
        )
    if not is_report(report):
        raise InputError(f"{path} is not a report of fcmseg. {remedy}")
    return dict(report)


def is_report(content: Any) -> bool:
    """Return whether parsed JSON is a report of the format that this version reads."""
    kinds = {"input": str, "outputs": dict, "options": dict, "model": dict}
    optional = {"inputs": list, "origin": dict, "checksums": dict}
    return (
        isinstance(content, dict)
        and content.get("format") == FORMAT
        and all(isinstance(content.get(key), kind) for key, kind in kinds.items())
        and all(isinstance(content.get(key, kind()), kind) for key, kind in optional.items())
        and all(isinstance(name, str) for name in content["outputs"].values())
    )


def is_foreign(path: Path) -> bool:
    """Return whether `path` holds whole JSON that is not a report."""
    try:
        return path.is_file() and not is_report(json.loads(path.read_bytes()))
    except (OSError, ValueError, RecursionError):
        return False


def read_model(path: Path) -> tuple[Model, Options, tuple[int, ...] | None]:
    """Return a report's model, the options that it was fitted with, and its --bands."""
    report = read_report(path)
    stored = report["options"]
    if report["model"].get("rule") == "regions":
        check_has_classes("regions", "--model")
    try:
        model = Model.from_dict(report["model"])
        options = Options(**{name: stored[name] for name in DEFAULTS if name in stored})
        bands = tuple(map(int, stored.get("bands") or ()))
        # 0.1.0 stored no spatial term, but said beside the model whether there was one.
        strength = report.get("strength")
        if model.by_value and strength is not None and (strength or options.bias):
            term = {"strength": strength, "bias": options.bias, "filters": 0}
            model = Model.from_dict(report["model"] | {"spatial": term})
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot use the model in {path}: {error}") from error
    if len(model.centers) > 1:
        options = replace(options, clusters=len(model.centers), centers=None)
    return model, options, bands or None


def _describe_screening(result: Result) -> Report:
    findings = result.findings
    return {
        "fill": [fill._asdict() | {"pixels": pixels} for fill, pixels in findings.fills],
        "strays": result.model.screen.strays if result.model.fit else 0,
        "incomplete": findings.incomplete,
        "empty_bands": [band + 1 for band in findings.empty_bands],
        "translucent": findings.translucent,
    }


def _measure_classes(result: Result, size: float | None) -> list[Report]:
    counts = result.counts.tolist()
    total = sum(counts)
    return [
        {
            "label": label,
            "pixels": count,
            "share": count / total,
            "mean": mean,
            "spread": spread,
            "size": None if size is None else count * size,
        }
        for label, count, mean, spread in zip(
            result.numbers, counts, result.means, result.spreads, strict=True
        )
    ]
