"""The GPU: each kernel, what surrounds them, and whole fits."""

from collections.abc import Iterator
from dataclasses import replace
from math import isqrt

from fcmseg.bench import pictures
from fcmseg.bench.table import Table
from fcmseg.bench.timing import Setup
from fcmseg.errors import DeviceError
from fcmseg.options import Options
from fcmseg.threads import Threads

SAMPLES, VOLUME_SIDE = 100_000_000, 512
FIT_RUNS = 3
# The peers hold several matrices of samples by classes, so a small card is given fewer samples.
CARD_BYTES_A_SAMPLE = 300


def run(setup: Setup, samples: int = SAMPLES, volume_side: int = VOLUME_SIDE) -> Iterator[Table]:
    device = next((name for name in setup.devices if name != "cpu"), None)
    if device is None:
        raise DeviceError("--suite kernels needs a GPU. `fcmseg info` tells why none is usable.")
    from fcmseg.backends.cuda.backend import CudaBackend
    from fcmseg.bench import gpu_fits
    from fcmseg.bench.gpu_passes import KernelBench

    backend = CudaBackend(int(device.partition(":")[2]), Threads())
    samples = min(samples, backend.store.room() // CARD_BYTES_A_SAMPLE)
    bench = KernelBench(setup, backend, samples)
    yield bench.kernels()
    yield bench.overheads()
    del bench

    setup = replace(setup, runs=min(setup.runs, FIT_RUNS))
    setup.announce("making large images")
    side = isqrt(samples)
    bands, photo = pictures.six_bands(side, side), pictures.photo(side * 2 // 5, side * 3 // 10)
    volume = pictures.volume(volume_side), Options(algo="sfcm", clusters=3)
    many = Options(clusters=64)
    works = [(photo, Options()), (bands, Options()), (bands, Options(algo="kmeans")), (bands, many)]
    yield gpu_fits.fits(setup, backend, device, [*works, volume])
    small = pictures.bundled("astronaut.png")
    parts = [pictures.top(bands, side // share) for share in (10, 2)]
    plain = [(picture, Options()) for picture in (small, photo, *parts)]
    yield gpu_fits.commands(setup, device, [*plain, volume])
