"""Recurrent networks on NumPy and CuPy arrays, without gradients."""

from collections.abc import Mapping, Sequence
from typing import Literal

from . import _core
from ._network import Memory, Weights, check_keywords, check_lengths, network_of, plain_cell_of, weight_shapes
from ._plain_arrays import Array, PlainLibrary, library_of, refuse_masks
from ._shapes import REAL_TYPES


def lstm(
    x: Array,
    weights: Mapping[str, Array],
    hx: tuple[Array, Array] | None = None,
    *,
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, tuple[Array, Array]]:
    """Gives y and the final h and c, as `caulk.torch.LSTM` does in evaluation.

    Args:
        x: [T, B, I], or [B, T, I] if `batch_first`.
        weights: Named as in a `torch.nn.LSTM`'s state dict. The names and shapes say what the network is.
        memory: Has no effect, since nothing is saved.
    """
    if hx is not None and not (isinstance(hx, Sequence) and len(hx) == 2):
        raise TypeError("hx must be a pair of arrays, h and c")
    y, h, c = _run(
        "lstm", x, weights, hx or (), batch_first, lengths, resets, (memory, max_scratch_bytes, variant)
    )
    return y, (h, c)


def gru(
    x: Array,
    weights: Mapping[str, Array],
    hx: Array = None,
    *,
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state."""
    states, keywords = () if hx is None else (hx,), (memory, max_scratch_bytes, variant)
    return _run("gru", x, weights, states, batch_first, lengths, resets, keywords)[:2]


def rnn(
    x: Array,
    weights: Mapping[str, Array],
    hx: Array = None,
    *,
    nonlinearity: Literal["tanh", "relu"] | None = None,
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state. The nonlinearity is tanh, unless `caulk.weights` found another."""
    states, keywords = () if hx is None else (hx,), (memory, max_scratch_bytes, variant)
    return _run(
        plain_cell_of(weights, nonlinearity), x, weights, states, batch_first, lengths, resets, keywords
    )[:2]


def _lengths(library: PlainLibrary, given: Array, steps: int) -> Array:
    import numpy

    is_on_gpu = library.module is not numpy and isinstance(given, library.module.ndarray)
    lengths = given if is_on_gpu else numpy.asarray(given)
    if lengths.dtype.kind not in "iu":
        raise TypeError(f"lengths must hold integers, got {lengths.dtype}")
    if not is_on_gpu:
        check_lengths(ValueError, "lengths", lengths.ravel().tolist(), steps)
    # Through fp64, which no integer type wraps in. What is out of range stays so.
    return library.usable(lengths.astype("float64").clip(-1, steps + 1), "int32")


def _run(
    cell: str,
    x: Array,
    weights: Mapping[str, Array],
    states: Sequence[Array],
    batch_first: bool,
    lengths: Array,
    resets: Array,
    keywords: tuple[Memory, int | None, str | None],
) -> tuple[Array, Array, Array]:
    check_keywords(*keywords)
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must map names to arrays, got {type(weights).__name__}")
    refuse_masks({"lengths": lengths, "resets": resets})
    with library_of({**weights, **dict(zip("hc", states, strict=False)), "x": x}) as library:
        given = {name: library.usable(weight) for name, weight in weights.items()}
        weights = Weights(weights.cell, given) if isinstance(weights, Weights) else given
        network = network_of(weights, cell)._replace(
            batch_first=bool(batch_first), max_scratch_bytes=keywords[1] or 0, variant=keywords[2] or ""
        )
        x, resets = library.usable(x, library.common_type(REAL_TYPES, x=x)), library.usable(resets)
        if x.ndim == 3 and resets is not None and resets.shape != x.shape[:2]:
            raise ValueError(f"resets must have shape {x.shape[:2]}, got {resets.shape}")
        if x.ndim == 3 and lengths is not None:
            lengths = _lengths(library, lengths, x.shape[1 if batch_first else 0])
        h, c = (library.usable(state) for state in (*states, None, None)[:2])
        ragged = lengths if x.ndim == 3 else None, resets.T if batch_first and resets is not None else resets
        arrays = x, h, c, *ragged, None, None, *(weights[name] for name in weight_shapes(network))
        y, h, c, _ = _core.rnn_forward(library.native, network, False, arrays, False)
        return y, h, c
