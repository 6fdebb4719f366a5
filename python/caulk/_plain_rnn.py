"""Recurrent networks on NumPy and CuPy arrays, without gradients."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Literal

from ._network import (
    GATES,
    Memory,
    Network,
    RnnCall,
    check_keywords,
    check_lengths,
    plain_cell,
    state_types,
    weight_shapes,
)
from ._plain_arrays import Array, PlainLibrary, library_of, refuse_masks
from ._plans import REAL_TYPES, rnn_plan, round_up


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
    check_keywords(memory, max_scratch_bytes, variant)
    y, (h, c) = _run("lstm", x, weights, hx or (), batch_first, lengths, resets, max_scratch_bytes, variant)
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
    check_keywords(memory, max_scratch_bytes, variant)
    y, (h,) = _run(
        "gru",
        x,
        weights,
        () if hx is None else (hx,),
        batch_first,
        lengths,
        resets,
        max_scratch_bytes,
        variant,
    )
    return y, h


def rnn(
    x: Array,
    weights: Mapping[str, Array],
    hx: Array = None,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    batch_first: bool = False,
    lengths: Array = None,
    resets: Array = None,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state."""
    check_keywords(memory, max_scratch_bytes, variant)
    cell, states = plain_cell(nonlinearity), () if hx is None else (hx,)
    y, (h,) = _run(cell, x, weights, states, batch_first, lengths, resets, max_scratch_bytes, variant)
    return y, h


def _network_of(cell: str, weights: Mapping[str, Array]) -> Network:
    first = weights.get("weight_ih_l0")
    if first is None or first.ndim != 2 or first.shape[0] % GATES[cell] != 0:
        raise ValueError(f"weights must have a weight_ih_l0 of shape [{GATES[cell]} H, I]")
    network = Network(
        cell,
        input_size=first.shape[1],
        hidden_size=first.shape[0] // GATES[cell],
        projection_size=len(weights.get("weight_hr_l0", ())),
        layers=next(layer for layer in count() if f"weight_ih_l{layer}" not in weights),
        bidirectional="weight_ih_l0_reverse" in weights,
        bias="bias_ih_l0" in weights,
    )
    if odd := sorted(weights.keys() ^ weight_shapes(network).keys()):
        raise ValueError(f"weights {'has an unexpected' if odd[0] in weights else 'lacks'} {odd[0]}")
    return network


def _dense(library: PlainLibrary, name: str, array: Array, shape: tuple[int, ...], *dtypes: str) -> Array:
    array = library.module.asarray(array)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    if array.dtype.name not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(dtypes)}, got {array.dtype}")
    return library.dense(library.usable(array, array.dtype.name), shape)


def _lengths(library: PlainLibrary, given: Array, steps: int, rows: int) -> Array:
    import numpy

    is_on_gpu = library.module is not numpy and isinstance(given, library.module.ndarray)
    lengths = given if is_on_gpu else numpy.asarray(given)
    if lengths.dtype.kind not in "iu":
        raise TypeError(f"lengths must hold integers, got {lengths.dtype}")
    if not is_on_gpu:
        check_lengths(ValueError, "lengths", lengths.ravel().tolist(), steps)
    # Through fp64, which no integer type wraps in. What is out of range stays so.
    narrowed = lengths.astype("float64").clip(-1, steps + 1).astype("int32")
    return _dense(library, "lengths", narrowed, (rows,), "int32")


def _run(
    cell: str,
    x: Array,
    weights: Mapping[str, Array],
    states: Sequence[Array],
    batch_first: bool,
    lengths: Array,
    resets: Array,
    max_scratch_bytes: int | None,
    variant: str | None,
) -> tuple[Array, list[Array]]:
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights must map names to arrays, got {type(weights).__name__}")
    refuse_masks({"lengths": lengths, "resets": resets})
    named_states = dict(zip("hc", states, strict=False))
    with library_of({**weights, **named_states, "x": x}) as library:
        weights = {name: library.module.asarray(weight) for name, weight in weights.items()}
        network = _network_of(cell, weights)
        dtype = library.common_type(REAL_TYPES, x=x)
        x = library.usable(x, dtype)
        if x.ndim != 3 or x.shape[-1] != network.input_size:
            raise ValueError(
                f"x must have 3 dimensions, the last of size {network.input_size}, got shape {x.shape}"
            )
        x = x if x.strides[-1] == x.itemsize else library.dense(x, x.shape)
        steps, rows = x.shape[1::-1] if batch_first else x.shape[:2]

        def sequence(array: Array) -> tuple[int, int, int]:
            if array is None:
                return 0, 0, 0
            address, (outer, inner, *_) = library.locate(array)
            return (address, inner, outer) if batch_first else (address, outer, inner)

        def address(array: Array) -> int:
            return 0 if array is None else library.locate(array)[0]

        tensors = [
            _dense(library, name, weights[name], shape, dtype)
            for name, shape in weight_shapes(network).items()
        ]
        shapes, allowed, initial = network.state_shapes(rows), state_types(dtype), []
        for (name, state), shape in zip(named_states.items(), shapes, strict=False):
            initial.append(_dense(library, name, state, shape, *allowed))
            allowed = (initial[0].dtype.name,)
        lengths = None if lengths is None else _lengths(library, lengths, steps, rows)
        resets = (
            None if resets is None else _dense(library, "resets", resets, x.shape[:2], "bool").view("uint8")
        )

        sizes = round_up(steps), round_up(rows)
        problem = network.problem(
            dtype, allowed[0], "inference", False, *sizes, max_scratch_bytes or 0, variant or ""
        )
        plan = rnn_plan(library.site, problem)
        y = library.empty((*x.shape[:2], network.output_size), dtype)
        final = [library.empty(shape, allowed[0]) for shape in shapes]
        workspace = library.empty((plan.forward_workspace_bytes,), "uint8")
        call = RnnCall(
            library.stream,
            steps,
            rows,
            [address(tensor) for tensor in tensors],
            sequence(x),
            address(lengths),
            sequence(resets),
            packing=(0, 0),
            dropout=0.0,
            row_keys=0,
            saved=(0, 0),
            workspace=(address(workspace), workspace.size),
        )
        h, c, h_final, c_final = (
            address(state) for pair in (initial, final) for state in [*pair, None, None][:2]
        )
        plan.forward(call, sequence(y), (h, c), (h_final, c_final))
        return y, final
