"""From a command's arguments to finished files.

A `Request` says what was asked for. `inputs` finds the files, `plan` settles every name and makes
one `Job` for each input, and `runner` runs the jobs and yields their reports in input order.
"""

from typing import NamedTuple


class Output(NamedTuple):
    """This is a row of the table of outputs."""

    ending: str  # what it adds to the stem of the segmented image
    suffix: str | None  # None for an image format that suits the input
    collector: str  # the function in `fcmseg.batch.outputs` that makes it
    help: str = ""  # of the switch that asks for it, if it has one of its own


OUTPUTS = {
    "image": Output("", None, "layer"),
    "labels": Output("_labels", None, "layer", "the label map: 1 to c, and 0 where left out"),
    "memberships": Output("_memberships", None, "layer", "the membership maps, as float32"),
    "corrected": Output("_corrected", None, "layer", "the image without its --bias, as float32"),
    "objects": Output("_objects", None, "layer"),
    "object_table": Output("_objects", ".csv", "object_table"),
    "preview": Output("_preview", ".png", "preview", "an 8-bit PNG in distinct colours"),
    "html": Output("", ".html", "page", "a visual report, and an index for a batch"),
}
# The ending of each output that is written only on request.
EXTRAS = {kind: row.ending for kind, row in OUTPUTS.items() if kind != "image"}
SWITCHES = tuple(kind for kind, row in OUTPUTS.items() if row.help)
# What --objects writes.
OBJECT_OUTPUTS = "objects", "object_table"
