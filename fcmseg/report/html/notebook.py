"""A result as a notebook shows it: the picture beside its classes, and a table of those."""

from fcmseg.pipeline.labelled import Labelled
from fcmseg.report.colours import class_colours
from fcmseg.report.document import build_report
from fcmseg.report.grid import Grid
from fcmseg.report.html import render
from fcmseg.report.html.shown import Shown
from fcmseg.report.html.viewer import still_pictures
from fcmseg.result import Result

# A notebook stores what it shows, so the pictures are small and the table is short.
SIDE, MAX_CLASSES = 400, 32


def notebook_html(result: Result) -> str:
    """Return HTML without scripts. A volume shows its middle plane, and lazy labels no picture."""
    colours, pictures = class_colours(len(result.centers)), None
    if isinstance(result.maps, Labelled):
        pixels = range(SIDE * SIDE, SIDE * SIDE)
        grid = Grid.over(
            result.header, pixels=pixels.stop, plane_pixels=pixels, planes=1, longest_side=2 * SIDE
        )
        _, layers = Shown(grid, (), False, 0).take(result.maps.on_host())
        planes = {name: grid.as_planes(values) for name, values in layers.items()}
        pictures = still_pictures(result, grid, planes, colours)
    return render(
        "notebook.html",
        result=result,
        report=build_report(result, "", {}, {}),
        colours=colours,
        pictures=pictures,
        side=SIDE,
        max_classes=MAX_CLASSES,
    ).decode()
