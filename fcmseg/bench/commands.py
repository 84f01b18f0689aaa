"""Whole processes for the suites to time."""

import sys
from pathlib import Path

from fcmseg.bench.timing import output_of


def segment_command(source: str, device: str, *flags: str) -> list[str]:
    program = [sys.executable, "-m", "fcmseg"]
    return [*program, "segment", source, "--force", "--device", device, *flags]


def script_command(name: str, *arguments: str) -> list[str]:
    # By path, since importing this package would be counted against the script.
    return [sys.executable, "-P", str(Path(__file__).with_name(f"{name}.py")), *arguments]


def peak_bytes(command: list[str]) -> int:
    return int(output_of(*script_command("peak_memory", *command)))
