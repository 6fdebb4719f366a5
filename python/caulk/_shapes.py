"""Checks the arguments of products and factorisations. Each framework says which exception it would raise."""

import numbers
from collections.abc import Sequence
from typing import Literal, TypeAlias

Shape: TypeAlias = tuple[int, ...]
Activation: TypeAlias = Literal["relu", "gelu_tanh", "silu", "sigmoid", "tanh"] | None

# The codes are those of caulk.h, and types go by the names that NumPy, PyTorch and JAX share.
ACTIVATIONS: dict[str | None, int] = {None: 0, "relu": 1, "gelu_tanh": 2, "silu": 3, "sigmoid": 4, "tanh": 5}
REAL_TYPES = {"float32": 1, "float16": 2, "bfloat16": 3, "float64": 4}
CHOLESKY_TYPES = {"float32": 1, "float64": 4, "complex64": 5, "complex128": 6}
DENSITY_TYPES = ("float32", "float64")
REAL_PART = {"float32": "float32", "float64": "float64", "complex64": "float32", "complex128": "float64"}


def broadcast(error: type[Exception], **batches: Sequence[int]) -> Shape:
    result = [1] * max(len(batch) for batch in batches.values())
    for batch in batches.values():
        for axis, size in enumerate(batch, len(result) - len(batch)):
            if result[axis] == 1:
                result[axis] = size
            elif size != 1 and size != result[axis]:
                named = ", ".join(f"{name} {tuple(shape)}" for name, shape in batches.items() if shape)
                raise error(f"the batch shapes do not broadcast: {named}")
    return tuple(result)


def check_square(error: type[Exception], name: str, a: Sequence[int]) -> None:
    if len(a) < 2 or a[-1] != a[-2]:
        raise error(f"{name} must be square matrices, [..., n, n], got shape {tuple(a)}")


def cholesky_batch(
    error: type[Exception],
    name: str,
    a: Sequence[int],
    b: Sequence[int] | None = None,
    jitter: Sequence[int] = (),
) -> Shape:
    check_square(error, name, a)
    if b is not None and (len(b) < 2 or b[-2] != a[-1]):
        raise error(f"b must have shape [..., {a[-1]}, k] to match {name}, got {tuple(b)}")
    return broadcast(error, **{name: a[:-2]}, b=() if b is None else b[:-2], jitter=jitter)


def triangular_batch(
    error: type[Exception], a: Sequence[int], b: Sequence[int], is_left: bool, names: Sequence[str] = "ab"
) -> Shape:
    check_square(error, names[0], a)
    if len(b) < 2 or b[-2 if is_left else -1] != a[-1]:
        wanted = f"{a[-1]}, k" if is_left else f"k, {a[-1]}"
        raise error(f"{names[1]} must have shape [..., {wanted}] to match {names[0]}, got {tuple(b)}")
    return broadcast(error, **{names[0]: a[:-2], names[1]: b[:-2]})


def density_batch(
    error: type[Exception], covariance: Sequence[int], residual: Sequence[int], jitter: Sequence[int]
) -> Shape:
    check_square(error, "covariance", covariance)
    if len(residual) < 1 or residual[-1] != covariance[-1]:
        raise error(
            f"residual must have shape [..., {covariance[-1]}] to match covariance, got {tuple(residual)}"
        )
    return broadcast(error, covariance=covariance[:-2], residual=residual[:-1], jitter=jitter)


def gemm_shape(
    error: type[Exception],
    a: Sequence[int],
    b: Sequence[int],
    c: Sequence[int] | None,
    bias: Sequence[int] | None,
) -> Shape:
    for name, shape in (("a", a), ("b", b)):
        if len(shape) < 2:
            raise error(f"{name} must have at least 2 dimensions, got shape {tuple(shape)}")
    if a[-1] != b[-2]:
        raise error(
            f"a has {a[-1]} columns, but b has {b[-2]} rows: their shapes are {tuple(a)} and {tuple(b)}"
        )
    m, n = a[-2], b[-1]
    if c is not None and any(size != 1 and size != full for size, full in zip(c[::-1], (n, m), strict=False)):
        raise error(f"c must broadcast to [..., {m}, {n}], got shape {tuple(c)}")
    if bias is not None and (len(bias) == 0 or bias[-1] != n):
        raise error(f"bias must have shape [..., {n}], got {tuple(bias)}")
    batch = broadcast(
        error, a=a[:-2], b=b[:-2], c=() if c is None else c[:-2], bias=() if bias is None else bias[:-1]
    )
    return (*batch, m, n)


def gemm_scalars(
    has_c: bool, alpha: float, beta: float | None, activation: str | None
) -> tuple[float, float]:
    """Alpha and beta, with beta's default filled in."""
    if beta is None:
        beta = 1 if has_c else 0
    if type(alpha) not in (int, float) or type(beta) not in (int, float):
        for name, value in (("alpha", alpha), ("beta", beta)):
            if not isinstance(value, numbers.Real):
                raise TypeError(f"{name} must be a real number, got {type(value).__name__}")
    if not has_c and beta != 0:
        raise ValueError(f"beta is {beta}, but there is no c")
    if activation is not None and not (isinstance(activation, str) and activation in ACTIVATIONS):
        raise ValueError(
            f"activation must be one of {', '.join(repr(name) for name in ACTIVATIONS)}, got {activation!r}"
        )
    return float(alpha), float(beta)
