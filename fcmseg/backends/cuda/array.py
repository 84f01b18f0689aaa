"""Arrays that lie on the card, such as a caller's CuPy array or PyTorch tensor, and its labels."""

import math
import struct
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from fcmseg.arrays import Array, OnCard
from fcmseg.backends.cuda import kernels
from fcmseg.backends.cuda.gpu import Gpu, Memory
from fcmseg.threads import Threads


class _Layout(np.ndarray[Any, Any]):
    """An array at an address on the card, with which NumPy works out views. It must not be read."""

    __repr__ = __str__ = object.__repr__


class CardArray(OnCard, NDArrayOperatorsMixin):
    """An array on the card that never changes, and can stand in for a NumPy one.

    Its views, selections and copies stay on the card, where the CUDA back end reads them. Any other
    use downloads the array, so a step on the host gets as much as it has selected.
    """

    def __init__(self, gpu: Gpu, owner: object, layout: _Layout) -> None:
        self.gpu, self._owner, self._layout = gpu, owner, layout
        self.shape, self.dtype, self.flags = layout.shape, layout.dtype, layout.flags
        self.ndim, self.size = layout.ndim, layout.size
        self.itemsize, self.nbytes = layout.itemsize, layout.nbytes

    @classmethod
    def of(cls, gpu: Gpu, owner: object, interface: dict[str, Any]) -> "CardArray":
        """Return the array that a `__cuda_array_interface__` describes. `owner` keeps it alive."""
        described = {key: interface.get(key) for key in ("shape", "typestr", "data", "strides")}
        carrier = SimpleNamespace(__array_interface__=described | {"version": 3})
        return cls(gpu, owner, np.asarray(carrier).view(_Layout))

    @classmethod
    def empty(cls, gpu: Gpu, shape: tuple[int, ...], dtype: DTypeLike) -> "CardArray":
        """Return a contiguous array for a kernel or a copy to fill."""
        kind = np.dtype(dtype)
        with gpu.active():
            memory = gpu.allocate(math.prod(shape) * kind.itemsize)
        data = int(memory), False
        return cls.of(gpu, memory, {"shape": shape, "typestr": kind.str, "data": data})

    @property
    def address(self) -> int:
        return int(self._layout.ctypes.data)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        with self.gpu.active():
            self.gpu.wait()  # so that any stream may read it
        return self._layout.__array_interface__ | {"stream": None}

    def beside(self, array: Any) -> "CardArray":
        """Return any array on this one's card, which takes an upload unless it is there."""
        if isinstance(array, CardArray):
            return array
        copy = self.empty(self.gpu, array.shape, array.dtype.newbyteorder("="))
        with self.gpu.active():
            source = np.ascontiguousarray(array, copy.dtype)
            self.gpu.transfers.upload(source, copy.address, Threads())
        return copy

    def memory(self, alignment: int) -> Memory:
        """Return the items in order, from an address so aligned. That may take a copy."""
        is_ready = self.flags.c_contiguous and self.address % alignment == 0
        array = self if is_ready else self.copy()
        return Memory(array.address, array.nbytes, owner=array)

    def __repr__(self) -> str:
        return f"<{self.dtype} array of shape {self.shape} on cuda:{self.gpu.index}>"

    def __len__(self) -> int:
        return len(self._layout)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("An array on the GPU reaches the host only as a copy.")
        array = np.empty(self.shape, self.dtype)
        with self.gpu.active():
            memory = self.memory(1)
            self.gpu.transfers.download(array, int(memory), Threads())
        return np.asarray(array, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: Any, /, *inputs: Any, **options: Any) -> Any:
        on_host = (np.asarray(each) if isinstance(each, CardArray) else each for each in inputs)
        if any(isinstance(each, CardArray) for each in options.get("out", ())):
            return NotImplemented
        return getattr(ufunc, method)(*on_host, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    def __iter__(self) -> Any:
        return iter(np.asarray(self))

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        is_array = [isinstance(part, np.ndarray | CardArray | list) for part in parts]
        if not any(is_array):
            rest = () if any(part is ... for part in parts) else (...,)
            view = self._view(lambda layout: layout[(*parts, *rest)])
            return view if view.ndim else np.asarray(view)[()]
        if not all(is_array):
            return np.asarray(self)[key]
        if isinstance(key, CardArray) and key.dtype.kind == "u":  # labels, which are in range
            return self._gathered(key, self._layout.strides[0], 1)
        if len(parts) == 1 and np.asarray(key).dtype == bool:
            parts = np.nonzero(key)
        leading = zip(parts, self.shape, self._layout.strides, strict=False)
        offsets = sum(_places(at, length) * step for at, length, step in leading)
        return self._gathered(self.beside(offsets), 1, len(parts))

    def take(self, indices: Array, axis: int, out: Array | None = None, mode: str = "") -> Array:
        """Return some rows, or entries along another axis, on the host."""
        moved = self.transpose(axis, *np.delete(range(self.ndim), axis))[indices]
        taken = np.ascontiguousarray(np.moveaxis(np.asarray(moved), 0, axis))
        if out is not None:
            out[:] = taken
        return taken

    def transpose(self, *axes: Any) -> "CardArray":
        return self._view(lambda layout: layout.transpose(*axes))

    def view(self, dtype: DTypeLike) -> "CardArray":
        return self._view(lambda layout: layout.view(dtype))

    def reshape(self, *shape: Any) -> "CardArray":
        whole = self if self.flags.c_contiguous else self.copy()
        return whole._view(lambda layout: layout.reshape(*shape))

    def copy(self) -> "CardArray":
        return self._gathered(None, 0, 0)

    def astype(self, dtype: DTypeLike, **options: Any) -> Any:
        if self.dtype == np.bool_ and dtype == np.uint8:
            return self.view(dtype)
        if self.dtype == np.float16 and dtype == np.float32:
            return self._gathered(None, 0, 0, widens=True)
        return np.asarray(self).astype(dtype, **options)

    def _view(self, change: Callable[[_Layout], Any]) -> "CardArray":
        return CardArray(self.gpu, self._owner, change(self._layout))

    def _gathered(
        self, rows: "CardArray | None", step: int, axes: int, *, widens: bool = False
    ) -> "CardArray":
        """Return a contiguous copy. Each of the `rows`, in `step` bytes, indexes the first axes."""
        shape, strides = self.shape[axes:], self._layout.strides[axes:]
        leading = () if rows is None else rows.shape
        target = self.empty(self.gpu, leading + shape, np.float32 if widens else self.dtype)
        # Items of any size are copied as the largest words that they are aligned to.
        word = math.gcd(8, self.itemsize, self.address, *self._layout.strides)
        lengths = [math.prod(leading), *shape, self.itemsize // word]
        steps = [step, *strides, word]
        kept = [axis for axis, size in enumerate(lengths) if size > 1 or axis == 0]
        row_type = "int64" if rows is None else rows.dtype.name
        kernel = kernels.gather(word, row_type, len(kept), widens)
        view = struct.pack(
            f"{2 * len(kept)}q", *(each[i] for each in (lengths, steps) for i in kept)
        )
        if count := math.prod(lengths):
            with self.gpu.active():
                index = 0 if rows is None else rows.memory(1)
                self.gpu.launch_over(
                    kernel, count, view, self.address, index, count, target.address
                )
        return target


def _places(indices: Any, length: int) -> Array:
    """Return indices along an axis as counted from its start, or raise IndexError."""
    places = np.asarray(indices, np.int64)
    if places.size and not -length <= places.min() <= places.max() < length:
        raise IndexError(f"An index is beyond an axis of length {length}.")
    return places % length
