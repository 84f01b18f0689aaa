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


def on_terminal(command, stream):
    """What a terminal on one stream shows, and the run with the other one."""
    screen, terminal = pty.openpty()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: terminal}
    run = subprocess.run(command, env=os.environ | {"TERM": "xterm"}, **streams)
    os.close(terminal)
    shown = b""
    with suppress(OSError):  # how Linux says that the other end has closed
        while piece := os.read(screen, 4096):
            shown += piece
    os.close(screen)
    return shown, run


def test_a_terminal_gets_the_progress_bar_and_the_pipe_only_json():
    photo("a.png")
    photo("b.png")
    shown, run = on_terminal([*COMMAND, "segment", ".", "--json"], "stderr")
    assert b"Segmenting" in shown
    assert b"2 segmented" in shown
    assert [line[:1] for line in run.stdout.splitlines()] == [b"{", b"{"]


@pytest.mark.parametrize(("delay", "has_bar"), [(0, True), (1000, False)])
def test_one_input_gets_a_bar_only_if_it_takes_a_while(delay, has_bar):
    photo("a.png")
    script = f"from fcmseg.cli import display, main; display.BAR_DELAY_SECONDS = {delay}; main()"
    shown, run = on_terminal([COMMAND[0], "-c", script, "segment", "a.png"], "stderr")
    assert (b"Segmenting" in shown) == has_bar
    assert b"PSNR" in run.stdout


def test_a_terminal_gets_the_same_table_with_colours():
    photo("a.png")
    shown, _ = on_terminal([*COMMAND, "segment", "a.png", "-c", "3"], "stdout")
    assert b"\x1b[1mCenter" in shown
    assert len(re.findall(rb"\x1b\[\d+[;\d]*m    \x1b\[0m +[\d. ]+ +72 +33.3%", shown)) == 3


def test_a_table_with_colours_is_cut_short_too():
    np.save("a.npy", np.arange(400).reshape(20, 20))
    printed = segment("a.npy", "-c", 40, env={"FORCE_COLOR": "1", "TERM": "xterm"}).stdout
    assert len(re.findall(r"m    \x1b\[0m", printed)) == 32


def test_closed_standard_output_is_no_error():
    subprocess.run(["sh", "-c", '"$@" info >&-', "sh", *COMMAND], check=True)


def test_a_warning_that_every_input_gives_is_counted_and_not_repeated():
    for number in range(7):
        np.save(f"{number}.npy", np.zeros((2, 2)))
    lines = segment(".", "-q").stderr.splitlines()
    assert [line.split(": ")[1] for line in lines] == ["0.npy", "1.npy", "2.npy", "4 more inputs"]
