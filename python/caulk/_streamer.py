"""Runs a trained network frame by frame."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _core
from ._network import GATES, Network, Weights, checked_clip, network_of, plain_cell_of, weight_shapes
from ._plain_arrays import Array, library_of
from ._shapes import REAL_TYPES

_NARROW_TYPES = ("float16", "bfloat16")


class Streamer:
    """A network with its state, for `batch` independent streams. One thread may use it at a time.

    It copies the weights, so later changes to them are not seen. It runs where they are, with no dropout and
    no gradients. Frames have their type, and may be NumPy, CuPy or PyTorch arrays on that device.

    Args:
        weights: A PyTorch LSTM, GRU, RNN or cell, or a mapping that is named like the state dict of one.
        weight_dtype: "float16" or "bfloat16" keeps an fp32 network's matrices in that type.
        nonlinearity: Of a plain RNN whose mapping does not say. It is tanh by default.
    """

    def __init__(
        self,
        weights: Any,
        *,
        batch: int = 1,
        weight_dtype: object = None,
        nonlinearity: Literal["tanh", "relu"] | None = None,
    ) -> None:
        import numpy

        if isinstance(batch, bool) or not hasattr(batch, "__index__") or batch < 1:
            raise ValueError(f"batch must be a positive integer, got {batch!r}")
        self._network, arrays = _read(weights, nonlinearity)
        self._batch, self._dtype = int(batch), _type_name(arrays[0].dtype)
        if self._dtype not in REAL_TYPES:
            raise TypeError(f"the weights must be one of {', '.join(REAL_TYPES)}, got {self._dtype}")
        narrow = None if weight_dtype is None else _type_name(weight_dtype)
        if narrow is not None and (narrow not in _NARROW_TYPES or self._dtype != "float32"):
            raise ValueError(
                f"weight_dtype must be float16 or bfloat16 in float32, got {narrow} for {self._dtype}"
            )
        # A GPU's tensor cores take both factors in the narrow type, so there the frames are rounded too.
        self._rounded_to = narrow if _is_on_gpu(arrays[0]) else None
        if self._rounded_to is not None:
            arrays = [_narrowed(array, self._rounded_to) for array in arrays]

        state_type = "float64" if self._dtype == "float64" else "float32"
        self._states = [
            _zeros(arrays[0], shape, state_type) for shape in self._network.state_shapes(self._batch)
        ]
        code = REAL_TYPES[narrow] if narrow is not None and self._rounded_to is None else 0
        given = *(*self._states, None)[:2], *arrays
        if _is_tensor(arrays[0]):
            from .torch._tensors import TENSORS, allows_tf32

            self._stream = _core.Stream(TENSORS, self._network, allows_tf32(of_networks=True), code, given)
        else:
            with library_of({"weights": arrays[0]}) as library:
                self._stream = _core.Stream(library.native, self._network, False, code, given)
        self._ndarray, self._empty = numpy.ndarray, numpy.empty
        self._host_type = numpy.dtype(state_type)

    def step(self, x: Array) -> Array:
        """From [B, I] to a new [B, P] of the same library. A wrong frame leaves the state as it was."""
        if type(x) is self._ndarray:
            y = self._stream.step_on_host(x, self._empty, self._host_type)
            if y is not None:
                return y
        return self._advance(x, is_one_frame=True)

    def run(self, x: Array) -> Array:
        """From [T, B, I] to [T, B, P]. It is much faster than T steps, and agrees within rounding."""
        return self._advance(x, is_one_frame=False)

    def reset(self, rows: Any = None) -> None:
        """Zeroes the state of all rows, or of those given as an index, a list of them or a mask."""
        import numpy

        chosen = slice(None) if rows is None else rows.tolist() if hasattr(rows, "tolist") else rows
        index = numpy.arange(self._batch)[list(chosen) if isinstance(chosen, tuple) else chosen].tolist()
        for state in self._states:
            state[:, slice(None) if rows is None else index] = 0

    @property
    def state(self) -> Any:
        """A copy of h, or of an LSTM's (h, c), as [L, B, size] in the weights' library. It can be set."""
        copies = tuple(state.clone() if _is_tensor(state) else state.copy() for state in self._states)
        return copies if len(copies) == 2 else copies[0]

    @state.setter
    def state(self, value: Any) -> None:
        if len(self._states) == 2 and not (isinstance(value, Sequence) and len(value) == 2):
            raise TypeError("an LSTM's state must be a pair of arrays, h and c")
        pairs = list(zip(self._states, value if len(self._states) == 2 else [value], strict=True))
        checked = [_like(state, given, name) for (state, given), name in zip(pairs, "hc", strict=False)]
        for state, given in zip(self._states, checked, strict=True):
            state[...] = given

    def __repr__(self) -> str:
        n = self._network
        sizes = f"{n.input_size}, {n.hidden_size}, layers={n.layers}, batch={self._batch}"
        return f"<caulk.Streamer of a copy of the weights: {n.cell}({sizes}) in {self._dtype}>"

    def _advance(self, x: Array, is_one_frame: bool) -> Array:
        if not hasattr(x, "dtype") or not hasattr(x, "shape"):
            raise TypeError(f"x must be an array, got {type(x).__name__}")
        if self._rounded_to is None:
            return self._natively(x, is_one_frame)
        if _type_name(x.dtype) != self._dtype:
            raise TypeError(f"x must be {self._dtype}, got {_type_name(x.dtype)}")
        return _as_type(self._natively(_as_type(x, self._rounded_to), is_one_frame), self._dtype)

    def _natively(self, x: Array, is_one_frame: bool) -> Array:
        if _is_tensor(x):
            from .torch._tensors import TENSORS

            return self._stream.advance(TENSORS, _plain(x, "x"), is_one_frame)
        with library_of({"x": x}) as library:
            library.common_type(REAL_TYPES, x=x)
            return self._stream.advance(library.native, library.usable(x), is_one_frame)


def _read(source: Any, nonlinearity: str | None) -> tuple[Network, list[Array]]:
    clip = getattr(source, "cell_clip", None)
    if not isinstance(source, Mapping):
        if "torch" not in sys.modules or not isinstance(source, sys.modules["torch"].nn.Module):
            raise TypeError(f"weights must be a PyTorch module or a mapping, got {type(source).__name__}")
        from .torch._convert import weights_of

        source = weights_of(source)
    suffix = "_l0" if "weight_ih" in source else ""  # A cell's names have no layer.
    if all(map(_is_tensor, source.values())):
        arrays = {name + suffix: _plain(array, name) for name, array in source.items()}
    else:
        with library_of(source) as library:
            arrays = {name + suffix: library.usable(array) for name, array in source.items()}
    cell = _cell_of(arrays) or plain_cell_of(source, nonlinearity)
    if nonlinearity is not None and nonlinearity != cell:
        raise ValueError(f"nonlinearity is {nonlinearity!r}, but the weights are for the cell {cell!r}")
    network = network_of(Weights(source.cell, arrays) if isinstance(source, Weights) else arrays, cell)
    if network.bidirectional:
        raise ValueError(
            "a bidirectional network cannot stream: its reverse direction starts from the last frame"
        )
    if network.norm:
        raise ValueError("a layer-normalised LSTM cannot stream: call it on each frame, with its last state")
    return network._replace(cell_clip=checked_clip(cell, clip)), [
        arrays[name] for name in weight_shapes(network)
    ]


def _cell_of(arrays: Mapping[str, Array]) -> str | None:
    """None for either plain one."""
    recurrent = arrays.get("weight_hh_l0")
    if recurrent is None or recurrent.ndim != 2:
        raise ValueError(
            "weights must have a matrix weight_hh_l0, named as in a torch.nn module's state dict"
        )
    rows, columns = recurrent.shape
    if "weight_hr_l0" in arrays or rows == GATES["lstm"] * columns:
        return "lstm"
    if rows not in (columns, GATES["gru"] * columns):
        raise ValueError(f"weight_hh_l0 must have shape [4 H, H], [3 H, H] or [H, H], got {(rows, columns)}")
    return None if rows == columns else "gru"


def _is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _is_on_gpu(array: Array) -> bool:
    return bool(array.is_cuda) if _is_tensor(array) else hasattr(array, "__cuda_array_interface__")


def _plain(tensor: Any, name: str) -> Any:
    from .torch._tensors import PLAIN_TYPES, TENSORS

    tensor = tensor.resolve_neg()
    if not TENSORS.are_plain(PLAIN_TYPES, (tensor,)):
        raise TypeError(f"{name} must be a plain, dense tensor on the CPU or a GPU")
    return tensor


def _type_name(dtype: object) -> str:
    """Of a name, or of any library's type."""
    return str(getattr(dtype, "__name__", getattr(dtype, "name", dtype))).removeprefix("torch.")


def _as_type(array: Array, name: str) -> Array:
    return array.detach().to(getattr(sys.modules["torch"], name)) if _is_tensor(array) else array.astype(name)


def _narrowed(weight: Array, name: str) -> Array:
    narrow = _as_type(weight, name)
    if name == "float16" and float(abs(narrow).max()) == float("inf"):
        raise ValueError(
            f"a weight's size is {float(abs(weight).max())}, which float16 cannot hold. Use bfloat16"
        )
    return narrow


def _zeros(beside: Array, shape: tuple[int, ...], dtype: str) -> Array:
    if _is_tensor(beside):
        torch = sys.modules["torch"]
        with torch.inference_mode(False):  # Otherwise it could be changed only in that mode.
            return torch.zeros(shape, dtype=getattr(torch, dtype), device=beside.device)
    with library_of({"weights": beside}) as library:
        return library.module.zeros(shape, dtype)


def _like(state: Array, given: Any, name: str) -> Array:
    if _is_tensor(state):
        given = sys.modules["torch"].asarray(given, device=state.device, copy=True).detach()
    else:
        with library_of({name: state}) as library:
            given = library.module.asarray(given)
    if given.shape != state.shape:
        raise ValueError(f"{name} must have shape {tuple(state.shape)}, got {tuple(given.shape)}")
    if _type_name(given.dtype) not in REAL_TYPES:
        raise TypeError(f"{name} must hold real floating-point numbers, got {_type_name(given.dtype)}")
    return given
