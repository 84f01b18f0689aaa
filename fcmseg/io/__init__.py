"""Reads image files, whole or in windows, and writes results in the format that they came in.

    opened = open_input(Selection(sources=(path,), mask=mask_path))
    opened.load()
    tiling = Tiling.plan(opened.header, opened.chunk_shape, memory)
    layer = Layer("image", palette, has_gaps)
    with staged_outputs() as stage, open_writer(stage, out, opened.header, layer, tiling) as sink:
        for window in tiling.windows:
            sink.put(sink.encode(window, label(opened.read(window)), memberships))

`formats` holds the table of formats. A format's module and library are imported at first use.
"""

from fcmseg.io.formats import IMAGE_SUFFIXES, OUTPUT_SUFFIXES, requested_suffix, stem, suffix_of
from fcmseg.io.input import Input, NamedBytes, Nodata, Selection, open_input, read_image
from fcmseg.io.staging import Stage, staged_outputs
from fcmseg.io.tiling import Tiling
from fcmseg.io.writer import Kind, Layer, Sink, open_writer, output_suffix, writer_bytes

__all__ = [
    "IMAGE_SUFFIXES",
    "OUTPUT_SUFFIXES",
    "Input",
    "Kind",
    "Layer",
    "NamedBytes",
    "Nodata",
    "Selection",
    "Sink",
    "Stage",
    "Tiling",
    "open_input",
    "open_writer",
    "output_suffix",
    "read_image",
    "requested_suffix",
    "staged_outputs",
    "stem",
    "suffix_of",
    "writer_bytes",
]
