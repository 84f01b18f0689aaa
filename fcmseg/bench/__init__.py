"""The benchmark suites. This table of them loads no NumPy, since `--help` lists them."""

# Each suite's function in this package, which takes a `Setup` and yields `Table`s, and its help.
SUITES = {
    "speed": ("papers:speed", "textbook FCM against ifcm, on each device"),
    "quality": ("papers:quality", "the firefly paper's methods against the optimum"),
    "noise": ("noise:run", "sfcm against FCM and a median filter, on noisy phantoms"),
    "accuracy": ("accuracy:run", "every algorithm and the peers, on your images and --truth"),
    "peers": ("peers:run", "other libraries, where they are installed"),
    "tables": ("tabular:run", "FuzzyCMeans against scikit-fuzzy and fuzzy-c-means; takes minutes"),
    "shapes": ("shapes:run", "many classes and many bands, against faiss; takes minutes"),
    "kernels": ("kernels:run", "the GPU against its own limit, CuPy, PyTorch and the CPU"),
    "tensors": ("tensors:run", "k-means on a tensor on the GPU, against flash-kmeans and others"),
    "scaling": ("scaling:run", "many sizes, kinds of data and options; takes minutes"),
    "targets": ("targets:run", "the project's speed and memory targets; takes minutes"),
}
DEFAULT_SUITES = ("speed", "quality")
