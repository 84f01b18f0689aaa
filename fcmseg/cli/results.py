"""A report for people: the class table of one input, or its line in a batch."""

import math
from collections.abc import Mapping, Sequence

from fcmseg.batch.request import STREAM
from fcmseg.cli.terminal import Part, Printer, printable
from fcmseg.errors import describe_shape
from fcmseg.report.colours import class_colours
from fcmseg.report.document import Report
from fcmseg.report.words import (
    band_title,
    center_bands,
    class_noun,
    count_heading,
    has_own_bands,
    millilitres,
)

Columns = Mapping[str, Sequence[Part]]

MAX_ROWS = 32
MAX_CHANNELS = 4
SCORES_A_LINE = 6
CLASSES_A_TABLE = 8


def print_result(printer: Printer, report: Report, device: str, *, all_bands: bool) -> None:
    name = "standard input" if report["input"] == STREAM else report["input"]
    shape = describe_shape(report["shape"])
    channels = count(report["channels"], "channel")
    printer.say((name, "bold"), f"  {shape}, {channels} of {report['dtype']}")
    printer.say()
    if "cluster_scores" in report and report["clusters"] > 1:
        _print_table(printer, _score_table(report))
        printer.say()
    _print_table(printer, _class_table(report, swatches=printer.has_colours))
    if (hidden := report["clusters"] - MAX_ROWS) > 0:
        printer.say(f"  The report has {hidden} more.")
    printer.say()
    if all_bands:
        print_bands(printer, report)
    for heading, text in _band_facts(report) * (not all_bands) + _facts(report, device):
        printer.say((f"{heading:8}", "bold"), text)


def print_bands(printer: Printer, report: Report) -> None:
    """Print the centers with a row for each band, in as many tables as the classes need."""
    titles = [printable(band_title(band)) for band in center_bands(report)]
    cells = _center_cells(report["centers"], report["dtype"])
    classes = [
        (f"{class_noun(report).title()} {row['label']}", own)
        for row, own in zip(report["classes"], zip(*cells, strict=True), strict=True)
    ]
    for start in range(0, len(classes), CLASSES_A_TABLE):
        _print_table(printer, {"Band": titles, **dict(classes[start : start + CLASSES_A_TABLE])})
        printer.say()


def print_line(printer: Printer, report: Report, *, skipped: bool) -> None:
    facts = [count(report["clusters"], class_noun(report)), f"PSNR {_psnr(report)}"]
    if "objects" in report:
        facts.append(count(report["objects"], "object"))
    if "truth" in report:
        facts.append(_describe_truth(report["truth"], 1))
    if skipped:
        facts.append("skipped")
    arrow = f" -> {report['outputs']['image']}  "
    printer.say((report["input"], "bold"), arrow, (", ".join(facts), "dim"))
    for note in () if skipped else report["notes"]:
        printer.say((f"  {note}", "dim"))
    scores = [f"{c:>4}: {_number(x):6}" for c, x in report.get("cluster_scores", {}).items()]
    for start in range(0, len(scores), SCORES_A_LINE):
        printer.say(("".join(scores[start : start + SCORES_A_LINE]).rstrip(), "dim"))


def count(number: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,} {noun if number == 1 else plural}"


def _band_facts(report: Report) -> list[tuple[str, str]]:
    """Return the line that says which bands the table's centers show, if that is not plain."""
    titles = list(map(band_title, center_bands(report)))
    text = ", ".join(titles[:MAX_CHANNELS])
    if len(titles) > MAX_CHANNELS:
        return [
            ("Bands", f"{text} and {len(titles) - MAX_CHANNELS} more. Show all with --all-bands.")
        ]
    return [("Bands", text)] * has_own_bands(report)


def _facts(report: Report, device: str) -> list[tuple[str, str]]:
    facts = [("PSNR", f"{_psnr(report)} (RMSE {_number(report['rmse'])})")]
    if truth := report.get("truth"):
        facts.append(("Truth", _describe_truth(truth, 2)))
    if validity := report.get("validity"):
        names = "partition coefficient", "partition entropy", "Xie-Beni"
        keys = "partition_coefficient", "partition_entropy", "xie_beni"
        known = ((name, validity[key]) for name, key in zip(names, keys, strict=True))
        indices = (f"{name} {_number(value, 3)}" for name, value in known if value is not None)
        facts.append(("Indices", ", ".join(indices)))
    facts += [("" if index else "Data", note) for index, note in enumerate(report["notes"])]
    facts.append(("Fit", f"{_describe_fit(report)}; {report['seconds']['total']:.2f} s in all"))
    facts.append(("Device", device))
    for index, path in enumerate(report["outputs"].values()):
        facts.append(("" if index else "Wrote", "standard output" if path == STREAM else path))
    return facts


def _describe_truth(truth: Report, decimals: int) -> str:
    text = f"accuracy {truth['accuracy']:.{decimals}%}"
    if truth.get("unlabelled"):
        text += f" on the {count(truth['pixels'], 'labelled pixel')}"
    if objects := truth.get("objects"):
        text += f" with {count(objects, 'object')} as one foreground"
    return text + " (classes paired out of order)" * _is_reordered(truth)


def _is_reordered(truth: Report) -> bool:
    matched = [value for value in truth["matched"] if value is not None]
    return matched != sorted(matched)


def _describe_fit(report: Report) -> str:
    if model := report["options"]["model"]:
        return f"{report['algo']}, with the centers of {model}"
    parts = [report["algo"]]
    if report["iterations"]:
        parts.append(count(report["iterations"], "iteration"))
    if not report["converged"]:
        parts.append("not converged")
    if "entropy" in report:
        parts.append(f"Kapur entropy {_number(report['entropy'], 6)}")
    return ", ".join(parts)


def _class_table(report: Report, *, swatches: bool) -> Columns:
    classes = report["classes"][:MAX_ROWS]
    heading = class_noun(report).title()
    columns: dict[str, Sequence[Part]] = {heading: [str(row["label"]) for row in classes]}
    if swatches:
        columns[""] = [("    ", f"on rgb({r},{g},{b})") for r, g, b in _colours(report)[:MAX_ROWS]]
    columns["Center"] = _aligned(report["centers"][:MAX_ROWS], report["dtype"])
    columns[count_heading(report)] = [f"{row['pixels']:,}" for row in classes]
    columns["Share"] = [f"{row['share']:.1%}" for row in classes]
    if unit := report["size_unit"]:
        columns[printable(unit)] = [_number(row["size"]) for row in classes]
    if "objects" in report:
        found = (row["objects"] for row in classes)
        columns["Objects"] = ["" if each is None else f"{each:,}" for each in found]
    if "hex" in report:
        columns["Hex"] = report["hex"][:MAX_ROWS]
    if volumes := millilitres(report):
        columns["ml"] = list(map(_number, volumes[:MAX_ROWS]))
    if truth := report.get("truth"):
        if _is_reordered(truth) or truth["missed"] or None in truth["matched"]:
            columns["Truth"] = ["none" if each is None else str(each) for each in truth["matched"]]
        columns["Dice"] = [f"{dice:.3f}" for dice in truth["dice"]]
    return columns


def _score_table(report: Report) -> Columns:
    scores = report["cluster_scores"]
    return {
        "Classes": list(scores),
        "Score": [_number(score) for score in scores.values()],
        "": ["chosen" if int(c) == report["clusters"] else "" for c in scores],
    }


def _print_table(printer: Printer, columns: Columns) -> None:
    """Print columns under their headings, each aligned to the right."""

    def padded(cells: Sequence[Part]) -> list[tuple[Part, Part]]:
        lengths = [len(cell if isinstance(cell, str) else cell[0]) for cell in cells]
        gaps = (" " * (2 + max(lengths) - length) for length in lengths)
        return list(zip(gaps, cells, strict=True))

    lined_up = (padded([(heading, "bold"), *cells]) for heading, cells in columns.items())
    for row in zip(*lined_up, strict=True):
        printer.say(*(part for cell in row for part in cell))


def _aligned(centers: Sequence[Sequence[float]], dtype: str) -> list[str]:
    """Return each center's first channels as one text, in which they form columns."""
    columns = _center_cells([center[:MAX_CHANNELS] for center in centers], dtype)
    more = " ..." if len(centers[0]) > MAX_CHANNELS else ""
    return [" ".join(row) + more for row in zip(*columns, strict=True)]


def _center_cells(centers: Sequence[Sequence[float]], dtype: str) -> list[list[str]]:
    """Return each channel's values at one width, with the digits that tell the centers apart."""
    columns = []
    for values in zip(*centers, strict=True):
        if None in values:  # an empty band
            columns.append(["none"] * len(values))
            continue
        largest = max(map(abs, values))
        spread = max(values) - min(values) or largest or 1
        if spread > 1e-3 and largest < 1e12:
            decimals = max(0, 3 - math.floor(math.log10(spread)))
            decimals = min(decimals, 1) if "int" in dtype else decimals
            cells = [f"{value:.{decimals}f}" for value in values]
        else:
            cells = [f"{value:.4g}" for value in values]
        columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return columns


def _colours(report: Report) -> list[list[int]]:
    """Return each class's colour in the segmented image, or else its colour in a preview."""
    centers = report["centers"]
    if (
        ("preview" in report["outputs"] and class_noun(report) == "class")
        or report["dtype"] != "uint8"
        or len(centers[0]) not in (1, 3)
        or None in centers[0]
    ):
        return list(class_colours(len(centers)).tolist())
    return [[min(255, max(0, round(value))) for value in (center * 3)[:3]] for center in centers]


def _psnr(report: Report) -> str:
    return "infinite" if report["psnr"] is None else f"{report['psnr']:.2f} dB"


def _number(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:.{digits}g}"
