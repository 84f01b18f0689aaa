"""`fcmseg segment`: its options and its help. The work is in `fcmseg.cli.run`."""

import gc
from collections.abc import Callable
from functools import cache
from typing import Any

import click

from fcmseg.batch import OUTPUTS, SWITCHES
from fcmseg.cli.interrupts import prompt_exit
from fcmseg.cli.types import (
    GroupedCommand,
    HeadedOption,
    Parsed,
    option,
    parse_bands,
    parse_classes,
    parse_number,
    parse_size,
    under,
)
from fcmseg.errors import one_of
from fcmseg.options import (
    ALGORITHMS,
    AUTO_CLUSTERS,
    DEFAULTS,
    INITS,
    MAX_CLUSTERS,
    METRICS,
    SCREENING,
    SPACES,
    check_device,
    flag,
    gpu_index,
)

# Whether a file can be read is found out when it is read, so that a batch goes on without it.
FILE = click.Path(readable=False, allow_dash=True)


def setting(name: str, metavar: str, help: str, *short: str, **more: Any) -> HeadedOption:
    return option(*short, flag(name), default=DEFAULTS[name], metavar=metavar, help=help, **more)


def choice(name: str, choices: tuple[str, ...], help: str) -> HeadedOption:
    return setting(name, "NAME", f"{help}: {one_of(choices)}.", type=click.Choice(choices))


def switch(*names: str, help: str) -> HeadedOption:
    return option(*names, is_flag=True, help=help)


def file(*names: str, help: str, metavar: str = "FILE") -> HeadedOption:
    return option(*names, type=FILE, metavar=metavar, help=help)


def masks(name: str, help: str) -> HeadedOption:
    more = " Can be repeated, and takes {dir} and {stem}."
    return option(name, type=FILE, multiple=True, metavar="FILE[=V,V]", help=help + more)


METHOD = under(
    "Method",
    choice("algo", tuple(ALGORITHMS), "The algorithm"),
    option(
        "-c",
        "--clusters",
        metavar="N",
        help=f"Classes or regions: 2 to {MAX_CLUSTERS}, or auto, which chooses "
        f"{AUTO_CLUSTERS[0]} to {AUTO_CLUSTERS[-1]} classes.",
        show_default=f"{DEFAULTS['clusters']}, and auto for regions",
        type=Parsed(int, "a whole number", ("auto",)),
    ),
    setting(
        "fuzziness",
        "M",
        "Above 1; the larger, the softer the classes. auto is 2, unless that would merge them.",
        "-m",
        type=Parsed(float, "a number", ("auto",)),
    ),
    choice("space", SPACES, "The colour space to cluster in"),
    choice("metric", METRICS, "The distance, which auto makes diagonal for bands"),
    file(
        "--train",
        help="Take the classes from a few pixels that this label image marks with their numbers, "
        "and 0 elsewhere. Takes {dir} and {stem}.",
    ),
    file(
        "--centers",
        metavar="LIST|FILE",
        help="Start from these centers: 10,80,200 or '#402010,#8090c0', or a CSV file's rows.",
    ),
    switch("--fixed", help="Do not move those centers, and number the classes in their order."),
    switch("--joint", help="Fit one set of centers to all inputs."),
    file("--model", metavar="REPORT", help="Apply the centers of an earlier report; do not fit."),
)

READING = under(
    "Reading",
    masks("--mask", "Use only the pixels where this image is not 0, or has one of these values."),
    masks("--exclude", "Leave out those pixels instead."),
    option(
        "--nodata",
        type=Parsed(parse_number, "a number", ("auto", "file", "none")),
        default="auto",
        metavar="V",
        help="The value that marks no data, or none. file is the file's own; auto also finds fill.",
    ),
    choice("outliers", SCREENING["outliers"], "Whether the fit heeds strays, such as hot pixels"),
    choice("gaps", SCREENING["gaps"], "What becomes of a pixel that lacks some bands"),
    choice(
        "transparency",
        SCREENING["transparency"],
        "Whether alpha is a weight, or only cuts out clear pixels",
    ),
    setting("clip", "PERCENT", "Clamp this much of each channel at either end."),
    option(
        "--bands",
        type=Parsed(parse_bands, "a list such as 1,2,4 or 2-8,11"),
        metavar="2-8,11",
        help="Cluster only these channels, counted from 1.",
    ),
    switch(
        "--stack",
        help="Take the inputs as the channels of one image; with --joint, of one a folder.",
    ),
    switch(
        "--slices",
        help="Take the inputs as the slices of one volume, z2 before z10; with --joint, of one a "
        "folder.",
    ),
    option(
        "--series",
        type=click.IntRange(min=1),
        metavar="N",
        help="Which image to take from a file or a DICOM folder of several, counted from 1.",
    ),
    option(
        "--channel-axis",
        type=Parsed(int, "a whole number", ("auto", "none")),
        default="auto",
        metavar="N",
        help="The axis of an array that holds its channels, counted from 0, or none.",
    ),
)

WRITING = under(
    "Writing",
    file(
        "-o",
        "--output",
        help="The segmented image, or - for standard output. Takes {dir} and {stem}.",
    ),
    option(
        "--out-dir",
        type=click.Path(file_okay=False, readable=False),
        metavar="DIR",
        help="The folder for all outputs.",
        show_default="beside each input",
    ),
    option(
        "--tag", metavar="TEXT", help="Add this to the names, to tell the runs of a sweep apart."
    ),
    *(switch(f"--{kind}", help=f"Also write {OUTPUTS[kind].help}.") for kind in SWITCHES),
    file("--csv", help="Also write one table, with a row for each input and class."),
    switch("--force", help="Replace existing outputs. An input is never replaced."),
    switch("--skip-existing", help="Skip inputs finished with the same options; redo the rest."),
)

OBJECTS = under(
    "Objects",
    setting(
        "min_size", "N", "Connected parts under N pixels join the class around them.", type=int
    ),
    option(
        "--objects",
        type=Parsed(parse_classes, "a list such as 2 or 2,4-6", ("all",)),
        is_flag=False,
        flag_value="all",
        metavar="[CLASSES]",
        help="Also write a label image and a table of the connected objects of these classes, "
        "such as 2 or 2,4-6, or of all.",
    ),
    switch("--split", help="Part objects that touch, at their necks."),
)

REPORTING = under(
    "Reporting",
    file("--truth", help="Score against this label image. Takes {dir} and {stem}."),
    option(
        "--truth-as",
        type=click.Choice(["auto", "classes", "objects"]),
        default="auto",
        metavar="NAME",
        help="What its values number: auto, classes (its nodata value too) or objects.",
    ),
    setting("peak", "V", "The peak value of the PSNR.", type=float, show_default="the image's"),
    switch("--all-bands", help="Print every band of the centers, and not only the first four."),
    switch("--json", "as_json", help="Print one report a line, and nothing else."),
    option(
        "-q",
        "--quiet",
        count=True,
        show_default=False,
        help="Print only warnings and errors; twice, only errors.",
    ),
)

SOLVER = under(
    "Solver",
    choice("init", INITS, "The starting centers"),
    setting(
        "tol",
        "X",
        "Stop when centers move by less than this share of the range, or gmm gains fewer nats. "
        "auto may stop once under 0.01 dB is left to gain.",
        type=Parsed(float, "a number", ("auto",)),
    ),
    setting("max_iter", "N", "The most iterations."),
    setting("seed", "N", "The seed of all random choices."),
    switch("--no-accelerate", help="Iterate plainly, to count iterations as papers do."),
)

TUNING = under(
    "Single algorithms",
    setting("radius", "R", "ifcm: the least distance between seeds, in 8-bit levels."),
    setting("separation", "X", "ifcm: the weight of the separation term."),
    setting(
        "smoothing",
        "X",
        "sfcm, gmm: the strength of the neighbour term. By default auto for sfcm, and 0 for gmm.",
        type=Parsed(float, "a number", ("auto",)),
    ),
    switch("--bias", help="sfcm, gmm: estimate and remove smooth shading or haze."),
    setting("fireflies", "N", "firefly: the size of the swarm."),
    setting("swarm_iterations", "N", "firefly: the swarm's steps."),
    setting("beta0", "X", "firefly: the attraction at distance 0."),
    setting("gamma", "X", "firefly: how fast attraction fades with distance."),
    setting("alpha", "X", "firefly: the size of the first random step."),
)

MACHINE = under(
    "Machine",
    option(
        "--device",
        type=Parsed(check_device, "cuda:N", ("auto", "cpu", "cuda")),
        default="auto",
        envvar="FCMSEG_DEVICE",
        show_envvar=True,
        metavar="NAME",
        help="auto, cpu, cuda or cuda:N.",
    ),
    option(
        "--threads",
        type=click.IntRange(min=1),
        metavar="N",
        help="How many threads compute.",
        show_default="all usable cores",
    ),
    option(
        "--memory",
        type=Parsed(parse_size, "a size"),
        metavar="SIZE",
        help="The memory budget, such as 2GB. Images that need more are worked on in windows.",
        show_default="half of what the machine or container allows",
    ),
    option(
        "--scheduler",
        metavar="ADDRESS",
        help="Compute on the Dask cluster at this address, such as tcp://HOST:8786.",
    ),
)

INPUTS = click.Argument(["inputs"], nargs=-1, required=True, type=FILE, metavar="INPUT...")
PARAMETERS = [INPUTS, *METHOD, *READING, *WRITING, *OBJECTS]
PARAMETERS += [*REPORTING, *SOLVER, *TUNING, *MACHINE]

RECIPES = """\
Recipes:
  Posterise a folder. Lab keeps hues apart that RGB would merge:
    fcmseg segment photos --algo kmeans --space lab --out-dir posters
  Divide a photo into its connected regions, and draw their borders on it:
    fcmseg segment photo.jpg --algo regions --preview
  Map where a slide has one stain, the other, both or none, and look at it:
    fcmseg segment slide.tif --algo gmm -c 4 --html
  Count and measure bright nuclei, even those that touch:
    fcmseg segment img.png --algo sfcm -c 2 --min-size 10 --objects 2 --split
  Measure grey and white matter inside a brain mask:
    fcmseg segment t1.nii.gz --mask brain.nii.gz --algo gmm -c 3 --csv t1.csv
  Find land covers in satellite bands. Give the infrared ones too:
    fcmseg segment b3.tif b4.tif b8.tif b11.tif --stack --algo gmm -c 4 --labels
  Find your own classes, from a few pixels of each that you have marked:
    fcmseg segment rock.png --algo gmm --smoothing auto --train marks.png
  Give a study one set of classes, each image with its own mask:
    fcmseg segment study --joint --mask '{dir}/{stem}_mask.png' --csv study.csv
"""


@click.command(cls=GroupedCommand, params=PARAMETERS, epilog=RECIPES)
def segment(**parameters: Any) -> None:
    """Cluster the pixels of images, and write the results and reports.

    INPUT is a file, a folder, or - for standard input. photo.jpg gives the segmented image
    photo_fcm8.png and the report photo_fcm8.json. A folder's DICOM files are one volume.

    The exit status is 0, or 1 if any input failed, or 2 for bad usage.
    """
    from fcmseg.driver import start_early

    index = gpu_index(parameters["device"])
    wants_gpu = parameters["device"] != "cpu" and parameters["scheduler"] is None
    with prompt_exit():
        start = start_early(index) if wants_gpu else None
        run = _load_run()
        if start:
            from fcmseg.backends import warm_up

            warm_up(index, start)
        if not run(parameters):
            raise SystemExit(1)


@cache
def _load_run() -> Callable[[dict[str, Any]], bool]:
    """Import the work, and spare the garbage collector what lives to the end: it saves 20 ms."""
    gc.disable()
    try:
        from fcmseg.threads import start_blas_single

        start_blas_single()
        from fcmseg.cli.run import run
    finally:
        gc.freeze()
        gc.enable()
    return run
