"""`fcmseg segment`: its help. The work is in `fcmseg.cli.run`."""

import os
from typing import Any

import click

from fcmseg.cli.interrupts import prompt_exit
from fcmseg.cli.parameters import PARAMETERS
from fcmseg.cli.types import GroupedCommand

RECIPES = """\
Recipes:
  Posterise a folder. Lab k-means keeps a photo's small vivid colours:
    fcmseg segment photos --algo kmeans --space lab --out-dir posters
  Separate stains, and look at the result:
    fcmseg segment slide.tif --algo kmeans --space lab -c 3 --html
  Measure tissue volumes inside a brain mask. sfcm suits noisy scans:
    fcmseg segment t1.nii.gz --mask brain.nii.gz --algo sfcm -c 3 --csv t1.csv
  Classify satellite bands, whatever their ranges:
    fcmseg segment b2.tif b3.tif b4.tif --stack --metric diagonal --labels
  Give a study one set of classes, each image with its own mask:
    fcmseg segment study --joint --mask '{dir}/{stem}_mask.png' --csv study.csv
"""


@click.command(cls=GroupedCommand, params=PARAMETERS, epilog=RECIPES)
def segment(**parameters: Any) -> None:
    """Cluster the pixels of images, and write the results and reports.

    INPUT is a file, a folder, or - for standard input. photo.jpg gives the segmented image
    photo_fcm8.png and the report photo_fcm8.json.

    The exit status is 0, or 1 if any input failed, or 2 for bad usage.
    """
    # Read when NumPy loads. Its own threads would spin beside ours, and ignore --threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with prompt_exit():
        from fcmseg.cli.run import run

        if not run(parameters):
            raise SystemExit(1)
