"""Whatever stops a run, no file is left partial and no earlier output is damaged."""

import os
import signal
from pathlib import Path

import pytest

from tests.cli.helpers import files, photo, python, segment

# Stops in the middle of the label map, when the segmented image has been written.
STALL_IN_MID_WRITE = """
import signal, threading
import fcmseg.batch.outputs
from fcmseg.cli import main

def stall(stream, *arguments):
    stream.write(b"half a file")
    stream.flush()
    print("writing", flush=True)
    threading.Event().wait()

signal.signal(signal.SIGINT, signal.default_int_handler)
fcmseg.batch.outputs.write_labels = stall
main()
"""
FILL_THE_DISK = """
import resource, sys
from fcmseg.cli import main

sys.dont_write_bytecode = True
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
main()
"""
REDO = "segment", "a.png", "--labels", "--force", "--bands", "3,2,1"
NOBODY = 65534


@pytest.fixture
def earlier():
    photo("a.png")
    segment("a.png", "--labels")
    return files()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_in_mid_write_ends_the_run_without_waiting(earlier, number):
    with python(STALL_IN_MID_WRITE, *REDO) as process:
        try:
            assert process.stdout.readline() == "writing\n"
            process.send_signal(number)
            _, messages = process.communicate(timeout=10)
        finally:
            process.kill()
    assert process.returncode == -number
    assert "Traceback" not in messages
    left = files()
    if number == signal.SIGKILL:
        left = {name: content for name, content in left.items() if not name.startswith(".")}
    assert left == earlier
    assert "skipped" in segment(".", "--labels", "--skip-existing").stdout


def test_a_full_disk(earlier):
    process = python(FILL_THE_DISK, *REDO)
    _, messages = process.communicate()
    assert process.returncode == 1
    assert "Cannot write" in messages
    assert "--out-dir" in messages
    assert files() == earlier


def test_a_read_only_folder(earlier):
    Path().chmod(0o555)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # root writes anywhere
    try:
        messages = segment(*REDO[1:], status=1).stderr
    finally:
        os.seteuid(user)
        Path().chmod(0o755)
    assert "Permission denied" in messages
    assert "--out-dir" in messages
    assert files() == earlier
