"""NumPy and CuPy as array libraries. Neither is imported until one of its arrays is seen."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

from . import _core
from ._sites import CPU, Site, gpu_site, threads_from_environment

Array: TypeAlias = Any  # of NumPy or of CuPy

_HOST = CPU._replace(threads=threads_from_environment("OMP_NUM_THREADS"))


class PlainLibrary:
    def __init__(self, module: Any, site: Site, stream: int) -> None:
        self.module, self.site, self.stream = module, site, stream
        self.native = _core.Library(
            # The work goes on CuPy's own stream, so the exchange needs no waiting.
            lambda array: array if site == _HOST else array.__dlpack__(stream=-1),
            lambda _: (site, stream, lambda shape, _, dtype: module.empty(shape, dtype)),
            lambda array, shape: module.broadcast_to(array, shape).copy(order="C"),
            str,
        )

    def usable(self, array: Array, dtype: str | None = None) -> Array:
        """Of the type, in native byte order, and with strides that kernels can follow."""
        if array is None:
            return None
        array = self.module.asarray(array, dtype)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        is_awkward = any(stride < 0 or stride % array.itemsize for stride in array.strides)
        return array.copy() if is_awkward or not getattr(array.flags, "aligned", True) else array

    def common_type(self, allowed: Collection[str], **arrays: Array) -> str:
        """As NumPy promotes them, with integers as fp64."""
        present = {name: array for name, array in arrays.items() if array is not None}
        given = {name: self.module.asarray(array).dtype for name, array in present.items()}
        if all(dtype.kind in "biufc" for dtype in given.values()):
            # A Python number takes the type of the arrays beside it.
            common = self.module.result_type(
                *(a if type(a) in (int, float) else given[n] for n, a in present.items())
            )
            result: str = "float64" if common.kind in "biu" else common.name
            if result in allowed:
                return result
        kinds = ", ".join(name for name in allowed if name != "bfloat16")
        raise TypeError(
            f"the types must promote to one of {kinds}, but "
            + ", ".join(f"{n} is {t}" for n, t in given.items())
        )


def refuse_masks(arrays: Mapping[str, Array]) -> None:
    masked = sys.modules.get("numpy.ma")
    for name, array in arrays.items():
        if masked is not None and masked.is_masked(array):
            raise TypeError(f"{name} has masked elements, which caulk cannot skip: give {name}.filled(value)")


@contextmanager
def library_of(arrays: Mapping[str, Array], optional: Collection[str] = ()) -> Iterator[PlainLibrary]:
    """With the arrays' device current."""
    for name, array in arrays.items():
        if array is None and name not in optional:
            raise TypeError(f"{name} must be an array, got None")
    refuse_masks(arrays)
    cupy = sys.modules.get("cupy")
    devices = {
        name: array.device.id if cupy is not None and isinstance(array, cupy.ndarray) else None
        for name, array in arrays.items()
        if array is not None
    }
    (first, device), *_ = devices.items()
    for name, other in devices.items():
        if other != device:
            here, there = ("the host" if index is None else f"GPU {index}" for index in (device, other))
            raise (TypeError if None in (device, other) else ValueError)(
                f"{first} is on {here}, but {name} is on {there}"
            )
    if cupy is None or device is None:
        import numpy

        yield PlainLibrary(numpy, _HOST, 0)
    else:
        with cupy.cuda.Device(device):
            site = gpu_site(device, cupy.cuda.runtime.is_hip)
            yield PlainLibrary(cupy, site, cupy.cuda.get_current_stream().ptr)
