"""What the printed table, the page and the CSV table call a report's pixels, sizes and bands.

These work on the reports of earlier versions too, which --skip-existing shows again.
"""

from fcmseg.report.document import Report

_CUBIC_MILLIMETRES = {"mm^3": 1, "cm^3": 1000}


def count_heading(report: Report) -> str:
    """Return what the image is made of, as a heading: pixels, or voxels for a volume."""
    lengths = dict(zip(report.get("axes", ""), report["shape"], strict=False))
    return "Voxels" if all(lengths.get(axis, 1) > 1 for axis in "XYZ") else "Pixels"


def class_noun(report: Report) -> str:
    """Return what each label numbers: a "class", or a "region"."""
    return "region" if report["model"].get("rule") == "regions" else "class"


def millilitres(report: Report) -> list[float] | None:
    """Return each class's volume in ml, if it is on the scale of a scan."""
    scale = _CUBIC_MILLIMETRES.get(report["size_unit"])
    return None if scale is None else [row["size"] * scale / 1000 for row in report["classes"]]


def center_bands(report: Report) -> list[Report]:
    """Return the `number` and `name` of the band behind each value of a center."""
    bands, count = report.get("bands", ()), len(report["centers"][0])
    return list(bands) if len(bands) == count else _unnamed(count)


def has_own_bands(report: Report) -> bool:
    """Return whether a center's values need more than their places to say which bands they are."""
    bands = center_bands(report)
    return bands != _unnamed(len(bands))


def band_title(band: Report) -> str:
    """Return a band's number, with any name: "4 (red)"."""
    return f"{band['number']} ({band['name']})" if band["name"] else str(band["number"])


def _unnamed(count: int) -> list[Report]:
    return [{"number": number + 1, "name": None} for number in range(count)]
