"""The suite `tensors`: k-means from a PyTorch tensor on the GPU to labels, beside its peers."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from math import log10
from typing import Any, NamedTuple

from fcmseg.api import segment
from fcmseg.bench import pictures
from fcmseg.bench.table import Column, Row, Table
from fcmseg.bench.timing import Setup
from fcmseg.threads import blocks

# Channels, the side of a small and of a large image, and the classes of each.
CASES = (
    (3, (3500, 8), (10_000, 64)),
    (12, (2000, 8), (5000, 32)),
    (200, (1000, 16), (3000, 64)),
)
TILE_SIDE = 500
MIN_SPEEDUP = 2
# A case is left out unless the card has room for so many copies of its image.
COPIES = 4
SCORED_VALUES = 1 << 26
COLUMNS = {"seconds": Column("fcmseg"), "method": Column("fastest")}
NOTE = (
    f"kmeans must be {MIN_SPEEDUP} times as fast as the fastest peer, at an error no higher than "
    "that one's. Each peer has its defaults. The error is that about the means of the labels."
)


class Peer(NamedTuple):
    name: str
    module: str
    label: Callable[[Any, Any, int], Any]  # takes the module, the points and c
    max_points: float = float("inf")  # beyond which it would take minutes


def _flash(module: Any, points: Any, clusters: int) -> Any:
    fitted = module.FlashKMeans(points.shape[1], clusters, device=points.device).fit(points)
    return fitted.cluster_ids_b[0]


def _fast_pytorch(module: Any, points: Any, clusters: int) -> Any:
    return module.KMeans(clusters).fit_predict(points)


def _fastkmeans(module: Any, points: Any, clusters: int) -> Any:
    fit = module.FastKMeans(points.shape[1], clusters, device=points.device)
    return points.new_tensor(fit.fit_predict(points.cpu().numpy()))  # it takes only NumPy's arrays


PEERS = (
    Peer("flash-kmeans", "flash_kmeans", _flash),
    Peer("fast-pytorch-kmeans", "fast_pytorch_kmeans", _fast_pytorch, 3e7),
    Peer("fastkmeans", "fastkmeans", _fastkmeans, 5e6),
)


def run(setup: Setup, scale: float = 1.0) -> Iterator[Table]:
    """Yield the cases. `scale` shrinks the images."""
    device, title = setup.gpu("tensors"), "K-means from a tensor on the GPU to labels"
    if not find_spec("torch") or not (torch := import_module("torch")).cuda.is_available():
        yield Table(title, [], ["It needs PyTorch for CUDA: pip install torch"])
        return
    notes, rows = {NOTE: None}, []
    for channels, *sizes in CASES:
        for side, clusters in ((round(side * scale), clusters) for side, clusters in sizes):
            work = f"{side}x{side}, {channels} x float32"
            torch.cuda.empty_cache()
            if COPIES * 4 * channels * side**2 > torch.cuda.mem_get_info(device)[0]:
                notes[f"The card has no room for {work}."] = None
                continue
            setup.announce("making an image")
            image = scene(torch, side, channels, device)
            rows.append({"work": work} | compare(setup, torch, image, clusters, notes))
            del image
    torch.cuda.empty_cache()
    yield Table(title, rows, [*notes], COLUMNS)


def scene(torch: Any, side: int, channels: int, device: str) -> Any:
    """Return a square of float bands from 0 to 1: a smaller scene, enlarged and given noise."""
    size = TILE_SIDE, TILE_SIDE
    tile = pictures.photo(size) if channels == 3 else pictures.spectra(size, channels, "float32")
    small = torch.from_numpy(tile.image.pixels / tile.image.pixels.max()).float().to(device)
    places = torch.arange(side, device=device) * TILE_SIDE // side
    image, generator = small[places[:, None], places], torch.Generator(device).manual_seed(0)
    noise = torch.randn(image.shape, generator=generator, device=device)
    return image.add_(noise, alpha=pictures.NOISE_LEVELS / 255)


def compare(setup: Setup, torch: Any, image: Any, clusters: int, notes: dict[str, None]) -> Row:
    """Return the times of one case. What keeps a peer from it is added to `notes`."""
    points = image.reshape(-1, image.shape[-1])

    def measure(name: str, label: Callable[[], Any]) -> Row:
        label()  # compiles its kernels

        def finished() -> Any:
            labels = label()
            torch.cuda.synchronize(image.device)
            return labels

        seconds, labels = setup.time(name, finished)
        torch.cuda.empty_cache()
        return {"seconds": seconds, "error": squared_error(torch, points, labels.reshape(-1))}

    fit = partial(segment, image, clusters, "kmeans", channel_axis=-1, metric="euclidean")
    ours, found = measure("fcmseg", lambda: fit().labels), {}
    for peer in PEERS:
        if not find_spec(peer.module):
            notes[f"{peer.name} is not installed: pip install {peer.name}"] = None
        elif len(points) > peer.max_points:
            notes[f"{peer.name} is left out above {peer.max_points:,.0f} pixels."] = None
        else:
            label = partial(peer.label, import_module(peer.module), points, clusters)
            found[peer.name] = measure(peer.name, label)
    row: Row = {"clusters": clusters, "seconds": ours["seconds"]}
    if not found:
        return row
    peers = {
        name: {
            "seconds": each["seconds"].median,
            "psnr_lead": 10 * log10(each["error"] / ours["error"]),
        }
        for name, each in found.items()
    }
    name = min(peers, key=lambda name: peers[name]["seconds"])
    speedup, lead = peers[name]["seconds"] / ours["seconds"].median, peers[name]["psnr_lead"]
    row |= {"method": name, "peer_seconds": found[name]["seconds"], "peers": peers}
    return row | {
        "speedup": speedup,
        "psnr_lead": lead,
        "met": speedup >= MIN_SPEEDUP and lead >= 0,
    }


def squared_error(torch: Any, points: Any, labels: Any) -> float:
    """Return the points' squared distances from the means of their classes, in float64."""
    labels, squares = labels.long(), 0.0
    counts = torch.bincount(labels)
    sums = torch.zeros((len(counts), points.shape[1]), dtype=torch.float64, device=points.device)
    for span in blocks(len(points), SCORED_VALUES // points.shape[1]):
        rows = points[span].double()
        sums.index_add_(0, labels[span], rows)
        squares += float(rows.square().sum())
    return squares - float((sums.square().sum(1) / counts.clamp(min=1)).sum())
