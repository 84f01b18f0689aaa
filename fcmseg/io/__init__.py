"""Reads image files, whole or in windows, and writes results in the format that they came in.

    opened = open_input(Selection(sources=(path,), sides=sides))
    opened.load()
    tiling = Tiling.plan(opened.header, opened.chunk_shape, memory)
    writer = writer_for(out, opened.header, Layer("image", palette, has_gaps), tiling)
    with staged_outputs() as stage, writer.open(stage) as sink:
        for window in tiling.windows:
            sink.put(sink.encode(window, label(opened.read(window)), memberships))

`formats` holds the table of formats. A format's module and library are imported at first use.
"""
