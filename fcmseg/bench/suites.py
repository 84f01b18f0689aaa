"""The table of suites. Loads no NumPy, since `--help` lists them.

A suite is the module of its name in this package, with `run(setup: Setup) -> Iterator[Table]`.
"""

SUITES = {
    "speed": "textbook FCM against ifcm, on each device",
    "quality": "the firefly paper's methods against the optimum",
    "noise": "sfcm against FCM and a median filter, on noisy phantoms",
    "peers": "other libraries, where they are installed",
    "kernels": "the GPU against its own limit, CuPy, PyTorch and the CPU",
    "scaling": "many sizes, kinds of data and options; takes minutes",
    "targets": "the project's speed and memory targets; takes minutes",
}
DEFAULT_SUITES = ("speed", "quality")
