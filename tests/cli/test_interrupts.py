"""Whatever stops a run, no file is left partial and no earlier output is damaged."""

import os
import signal
from pathlib import Path

import pytest

from tests.cli.helpers import files, photo, python, segment

# Stops in the middle of the label map, when the segmented image has been written.
STALL_IN_MID_WRITE = """
import resource, signal, threading
from fcmseg.cli import main
from fcmseg.io.formats.png import PngWriter

def stall(self, stream, canvas, write=PngWriter.write):
    if self.layer.kind != "labels":
        return write(self, stream, canvas)
    stream.write(b"half a file")
    stream.flush()
    print("writing", flush=True)
    threading.Event().wait()

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
for number in signal.SIGINT, signal.SIGQUIT, signal.SIGHUP:
    signal.signal(number, signal.SIG_DFL)
PngWriter.write = stall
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


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "XCPU", "KILL"])
def test_a_signal_in_mid_write_ends_the_run_without_waiting(earlier, name):
    number = signal.Signals[f"SIG{name}"]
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


def test_a_hang_up_is_ignored_under_nohup(earlier):
    script = STALL_IN_MID_WRITE.replace("main()", "signal.signal(1, signal.SIG_IGN); main()")
    with python(script, *REDO) as process:
        assert process.stdout.readline() == "writing\n"
        process.send_signal(signal.SIGHUP)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == -signal.SIGTERM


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
