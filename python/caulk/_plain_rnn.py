"""Recurrent networks on NumPy and CuPy arrays, without gradients."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _core
from ._network import (
    Memory,
    Weights,
    check_keywords,
    check_lengths,
    checked_clip,
    checked_epsilon,
    network_of,
    plain_cell_of,
    weight_shapes,
)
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
    mask: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
    return_cell_states: bool = False,
    cell_clip: float | None = None,
    eps: float = 1e-5,
) -> tuple[Any, ...]:
    """Gives y and the final h and c, as `caulk.torch.LSTM` does in evaluation.

    Args:
        x: [T, B, I], or [B, T, I] if `batch_first`.
        weights: Named as in a `torch.nn.LSTM`'s state dict. The names and shapes say what the network is.
        memory: Has no effect, since nothing is saved.
        eps: For the weights of a `caulk.torch.LayerNormLSTM`.
    """
    if hx is not None and not (isinstance(hx, Sequence) and len(hx) == 2):
        raise TypeError("hx must be a pair of arrays, h and c")
    keywords = memory, max_scratch_bytes, variant
    forms = {
        "cell_clip": checked_clip("lstm", cell_clip),
        "norm_epsilon": checked_epsilon(eps),
        "cell_states": bool(return_cell_states),
    }
    y, h, c = _run("lstm", x, weights, hx or (), batch_first, lengths, (mask, resets), keywords, **forms)
    if not return_cell_states:
        return y, (h, c)
    outputs = y.shape[-1] // (h.shape[-1] + c.shape[-1]) * h.shape[-1]
    return y[..., :outputs], (h, c), y[..., outputs:]


def gru(
    x: Array,
    weights: Mapping[str, Array],
    hx: Array = None,
    *,
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    mask: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state."""
    states, keywords = () if hx is None else (hx,), (memory, max_scratch_bytes, variant)
    return _run("gru", x, weights, states, batch_first, lengths, (mask, resets), keywords)[:2]


def rnn(
    x: Array,
    weights: Mapping[str, Array],
    hx: Array = None,
    *,
    nonlinearity: Literal["tanh", "relu"] | None = None,
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    mask: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state. The nonlinearity is tanh, unless `caulk.weights` found another."""
    states, keywords = () if hx is None else (hx,), (memory, max_scratch_bytes, variant)
    return _run(
        plain_cell_of(weights, nonlinearity),
        x,
        weights,
        states,
        batch_first,
        lengths,
        (mask, resets),
        keywords,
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


def _marks(library: PlainLibrary, shape: tuple[int, ...], mask: Array, resets: Array) -> Array:
    """As native/joined.hpp has them."""
    given = {name: flags for name, flags in {"mask": mask, "resets": resets}.items() if flags is not None}
    refuse_masks(given)
    given = {name: library.usable(flags) for name, flags in given.items()}
    for name, flags in given.items():
        if flags.shape != shape:
            raise ValueError(f"{name} must have shape {shape}, got {flags.shape}")
        if flags.dtype != bool:
            raise TypeError(f"{name} must be bool, got {flags.dtype}")
    return given.get("resets") if mask is None else library.module.stack(list(given.values()), -1)


def _run(
    cell: str,
    x: Array,
    weights: Mapping[str, Array],
    states: Sequence[Array],
    batch_first: bool,
    lengths: Array,
    mask_and_resets: tuple[Array, Array],
    keywords: tuple[Memory, int | None, str | None],
    **forms: Any,
) -> tuple[Array, Array, Array]:
    check_keywords(*keywords)
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must map names to arrays, got {type(weights).__name__}")
    refuse_masks({"lengths": lengths})
    with library_of({**weights, **dict(zip("hc", states, strict=False)), "x": x}) as library:
        given = {name: library.usable(weight) for name, weight in weights.items()}
        weights = Weights(weights.cell, given) if isinstance(weights, Weights) else given
        network = network_of(weights, cell)._replace(
            batch_first=bool(batch_first),
            max_scratch_bytes=keywords[1] or 0,
            variant=keywords[2] or "",
            **forms,
        )
        x = library.usable(x, library.common_type(REAL_TYPES, x=x))
        marks = _marks(library, x.shape[:2], *mask_and_resets) if x.ndim == 3 else None
        if x.ndim == 3 and lengths is not None:
            lengths = _lengths(library, lengths, x.shape[1 if batch_first else 0])
        h, c = (library.usable(state) for state in (*states, None, None)[:2])
        ragged = (
            lengths if x.ndim == 3 else None,
            marks.swapaxes(0, 1) if batch_first and marks is not None else marks,
        )
        arrays = x, h, c, *ragged, None, None, *(weights[name] for name in weight_shapes(network))
        y, h, c, _ = _core.rnn_forward(library.native, network, False, arrays, False)
        return y, h, c
