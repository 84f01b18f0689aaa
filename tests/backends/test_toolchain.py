"""From a driver alone to running kernels: choosing NVRTC, installing, the cache and `info`."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from fcmseg import driver
from fcmseg.backends.cuda import cubins, install, kernels, nvrtc
from fcmseg.cli import main
from fcmseg.driver import Card
from fcmseg.errors import DeviceError
from tests import standin
from tests.backends.test_card import run_script
from tests.data import ROOT, SAMPLE_IMAGES


@pytest.mark.parametrize(
    ("capability", "cuda", "releases"),
    [
        (60, 12, [12]),
        (61, 13, [12]),
        (70, 13, [12]),
        (75, 13, [13, 12]),
        (90, 12, [12]),
        (120, 14, [13, 12]),
    ],
)
def test_the_release_suits_both_the_driver_and_the_card(capability, cuda, releases):
    assert [each.cuda for each in nvrtc.releases_for(Card("", capability, cuda))] == releases


@pytest.mark.parametrize(
    ("card", "remedy"), [(Card("GTX 980", 52, 12), "GTX 980 is too old"), (Card("", 86, 11), "525")]
)
def test_an_old_card_or_driver_is_named(card, remedy):
    with pytest.raises(DeviceError, match=remedy):
        nvrtc.releases_for(card)


@pytest.mark.parametrize(
    ("installed", "capability", "found"), [((12, 13), 90, 13), ((12,), 90, 12), ((13,), 61, None)]
)
def test_the_newest_installed_wheel_that_suits_is_used(
    tmp_path, monkeypatch, installed, capability, found
):
    for release in nvrtc.RELEASES:
        (folder := tmp_path / "nvidia" / release.folder).mkdir(parents=True)
        if release.cuda in installed:
            (folder / f"libnvrtc.so.{release.cuda}").touch()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "nvidia", raising=False)
    monkeypatch.delenv("FCMSEG_NVRTC", raising=False)
    if found:
        assert nvrtc.library_for(Card("", capability, 13)).name == f"libnvrtc.so.{found}"
    else:
        with pytest.raises(DeviceError, match=r"NVRTC 12.* Run `fcmseg install-cuda`"):
            nvrtc.library_for(Card("", capability, 13))


def test_the_installer_adds_only_what_is_missing(monkeypatch):
    calls, cards = [], (Card("new", 90, 13), Card("old", 61, 13))
    monkeypatch.setattr(driver, "_ask_driver", lambda: (cards, None))
    monkeypatch.setattr(install, "_pip", lambda *arguments: calls.append(arguments[-1]))
    monkeypatch.setattr(install, "build_pycuda", lambda folder, say: "pycuda.whl")
    monkeypatch.setattr(install, "find_spec", lambda name: "pycuda.whl" in calls or None)
    monkeypatch.setattr(nvrtc.Release, "library", lambda release: release.requirement in calls)
    for _ in range(2):
        assert CliRunner().invoke(main, ["install-cuda"]).exit_code == 0
    assert calls == [*(release.requirement for release in nvrtc.RELEASES), "pycuda.whl"]


def test_the_installer_says_what_stops_it(monkeypatch, tmp_path):
    monkeypatch.setattr(driver, "_ask_driver", lambda: ((), "No NVIDIA driver was found."))
    run = CliRunner().invoke(main, ["install-cuda"])
    assert (run.exit_code, run.stderr) == (1, "Error: No NVIDIA driver was found.\n")
    monkeypatch.setenv("CXX", str(tmp_path / "missing"))
    run = CliRunner().invoke(main, ["install-cuda", "--wheel-dir", str(tmp_path)])
    assert run.exit_code == 1
    assert "a C++ compiler" in run.stderr


@pytest.mark.parametrize(
    "damage",
    [lambda code: b"", lambda code: code[: len(code) // 2], lambda code: b"\0" * 64 + code[64:]],
    ids=["emptied", "cut short", "overwritten"],
)
def test_a_damaged_cache_entry_is_rebuilt(standin_only, tmp_path, monkeypatch, damage):
    monkeypatch.setenv("FCMSEG_CACHE", str(tmp_path))
    cache = cubins.Cubins(75, standin.nvrtc())
    code = cache.code(kernels.ADD_PARTIALS)
    (entry,) = tmp_path.glob("*/*")
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.code(kernels.ADD_PARTIALS) == code
    monkeypatch.setattr(cache, "compile", None)
    assert cache.code(kernels.ADD_PARTIALS) == code


def test_a_failed_compile_is_not_tried_again(standin_only):
    run = run_script("""
from fcmseg.backends.cuda import cubins, kernels
kernels.FLAGS += ("-unknown",)
tries, compile_kernel = [], cubins.Cubins.compile
cubins.Cubins.compile = lambda *arguments: tries.append(1) or compile_kernel(*arguments)
segment()
segment()
print(len(tries))
""")
    assert run.stdout.count("cpu The CPU ran in place of the GPU.") == 2
    assert run.stdout.count("unrecognized arguments: -unknown") == 2
    assert run.stdout.endswith("\n1\n")


def info(script="", **environment):
    command = [sys.executable, "-c", f"{script}\nfrom fcmseg.cli import main; main()", "info"]
    text = subprocess.check_output(command, env=os.environ | environment, text=True)
    return " ".join(text.split())


def test_info_says_usable_once_a_kernel_has_run(cuda):
    assert " cuda usable, with " in info()


def test_info_says_why_a_kernel_did_not_run(standin_only, tmp_path):
    (tmp_path / "empty.so").touch()
    assert "not usable. NVRTC cannot be loaded" in info(FCMSEG_NVRTC=tmp_path / "empty.so")
    assert "not usable. FCMSEG_NVRTC names" in info(FCMSEG_NVRTC=tmp_path / "missing.so")
    assert "not usable. CUDA failed" in info(FCMSEG_STANDIN_FAIL_LAUNCH="1")

    reduction = shutil.copytree(ROOT / "kernels", tmp_path / "kernels") / "common/reduction.cu"
    reduction.write_text(reduction.read_text().replace("double sum = 0.0", "double sum = 1.0"))
    planted = f"""
import pathlib
from fcmseg.backends.cuda import cubins
cubins.kernel_folder = lambda: pathlib.Path({str(tmp_path / "kernels")!r})
"""
    assert "not usable. A trial kernel gave a wrong" in info(planted, FCMSEG_CACHE=tmp_path)


@pytest.mark.parametrize(("device", "starts"), [("auto", "0"), ("cuda:0", "0"), ("cpu", "")])
def test_the_command_starts_cuda_before_it_loads_numpy(cuda, tmp_path, device, starts):
    script = """
import sys
from fcmseg import driver
from fcmseg.cli import main
start = driver.start_early
driver.start_early = lambda index: ("numpy" in sys.modules or print(index, end=""), start(index))[1]
main()
"""
    arguments = ["segment", SAMPLE_IMAGES / "cell.png", "--out-dir", tmp_path, "-q", "--device"]
    command = [sys.executable, "-c", script, *arguments, device]
    assert subprocess.check_output(command, text=True) == starts
    report = json.loads((tmp_path / "cell_fcm8.json").read_text())
    assert report["device"].startswith("cuda" if starts else "cpu")


def test_the_last_runs_kernels_are_loaded_while_the_image_is_read(cuda, tmp_path):
    script = """
import sys, threading
import pycuda.driver
from fcmseg.cli import main, run

def load(code, load=pycuda.driver.module_from_buffer):
    print(threading.current_thread().name)
    return load(code)

def slowly(*arguments, carry_out=run._carry_out):
    for thread in threading.enumerate():
        if thread.name == "fcmseg-kernels":
            thread.join()
    carry_out(*arguments)

pycuda.driver.module_from_buffer, run._carry_out = load, slowly
main()
"""
    arguments = ["segment", SAMPLE_IMAGES / "cell.png", "--out-dir", tmp_path, "-q", "--force"]
    command = [sys.executable, "-c", script, *arguments, "--device", "cuda"]
    environment = os.environ | {"FCMSEG_CACHE": str(tmp_path)}
    first, second = (
        subprocess.check_output(command, env=environment, text=True).split() for _ in "12"
    )
    assert "fcmseg-kernels" not in first
    assert second == ["fcmseg-kernels"] * len(first) != []
