"""Outputs that one process makes in memory, for another to write."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fcmseg.io.atomic import AddFile, Stage


class Parcel:
    """A stage that touches no disk."""

    def __init__(self) -> None:
        self.outputs: dict[Path, io.BytesIO | dict[Path, bytes]] = {}

    @contextmanager
    def open(self, final: Path) -> Iterator[BinaryIO]:
        stream = self.outputs[final] = io.BytesIO()
        yield stream

    @contextmanager
    def open_folder(self, final: Path) -> Iterator[AddFile]:
        files: dict[Path, bytes] = {}
        self.outputs[final] = files
        yield files.__setitem__

    def deliver(self, stage: Stage) -> None:
        for final, content in self.outputs.items():
            if isinstance(content, dict):
                with stage.open_folder(final) as add:
                    for name, data in content.items():
                        add(name, data)
            else:
                with stage.open(final) as stream:
                    stream.write(content.getbuffer())
