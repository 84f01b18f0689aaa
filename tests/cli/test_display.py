import os
import pty
import re
import subprocess
from contextlib import suppress

import numpy as np
import pytest

from fcmseg.cli.terminal import printable
from tests.cli.helpers import COMMAND, files, photo, report, segment

NAMES = ["two words", "café Ångström", "-dash", "[red]x", ":smile:", "{stem}", "x" * 120]


@pytest.mark.parametrize("stem", NAMES)
def test_names_work_and_print_as_they_are(stem):
    photo(f"{stem}.png")
    photo("other.png")
    alone = segment("--", f"{stem}.png")
    assert f"{stem}.png" in alone.stdout
    assert f"{stem}_fcm8.png" in alone.stdout
    assert f"{stem}_fcm8.png" in files()
    batch = segment("--force", "--", f"{stem}.png", "other.png", f"{stem}.tif", status=1)
    assert f"{stem}.png -> {stem}_png_fcm8.png" in batch.stdout
    assert f"{stem}.tif" in batch.stderr


def test_control_codes_in_a_name_do_not_reach_the_terminal():
    photo("a\x1b[31m\nb.png")
    assert "a\\x1b[31m\\nb.png" in segment("a\x1b[31m\nb.png").stdout
    assert printable(os.fsdecode(b"caf\xe9")) == "caf\\udce9"


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_results_fit_80_columns(scale):
    np.save("a.npy", np.random.default_rng(0).normal(size=(20, 20, 9)) * scale)
    printed = segment("a.npy", "--channel-axis", 2, "-c", 40, "-m", 1.2).stdout
    assert max(map(len, printed.splitlines())) <= 80
    assert "\x1b" not in printed
    assert "The report has 8 more." in printed


def test_the_table_shows_centers_and_shares():
    photo("a.png")
    printed = segment("a.png", "-c", 3).stdout
    for label, center in enumerate(report("a.png", "-c", 3, "--force")["centers"], start=1):
        cells = [label, *(f"{value:.1f}" for value in center), 72, "33.3%"]
        assert re.search(" +".join(map(str, cells)), printed)


def test_an_unused_option_warns_once_and_quiet_counts():
    photo("a.png")
    photo("b.png")
    arguments = "a.png", "b.png", "--algo", "kmeans", "-m", 3, "--force"
    quiet = segment(*arguments, "-q")
    assert quiet.stdout == ""
    assert quiet.stderr == "Warning: --fuzziness has no effect with --algo kmeans.\n"
    assert segment(*arguments, "-qq").output == ""


def test_a_terminal_gets_the_progress_bar_and_the_pipe_only_json():
    photo("a.png")
    photo("b.png")
    screen, terminal = pty.openpty()
    run = subprocess.run(
        [*COMMAND, "segment", ".", "--json"],
        stdout=subprocess.PIPE,
        stderr=terminal,
        env=os.environ | {"TERM": "xterm"},
    )
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    assert b"Segmenting" in shown
    assert b"2 segmented" in shown
    assert [line[:1] for line in run.stdout.splitlines()] == [b"{", b"{"]


def test_a_warning_that_every_input_gives_is_counted_and_not_repeated():
    for number in range(7):
        np.save(f"{number}.npy", np.zeros((2, 2)))
    lines = segment(".", "-q").stderr.splitlines()
    assert [line.split(": ")[1] for line in lines] == ["0.npy", "1.npy", "2.npy", "4 more inputs"]
