from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ._network import Network
from ._sites import Site

_Arrays: TypeAlias = tuple[Any, ...]  # None stands for one that a call lacks.

version: str
MAX_THREADS: int
KEPT_PLANS: int

class Error(RuntimeError): ...

class Library:
    """An array library.

    Args:
        exchange: DLPack's table of C functions, or else a function from an array to a buffer or a capsule.
        place: Gives the site and the stream for an array, and a function that makes another beside it from a
            shape, its row-major strides and a type.
        dense: Gives an array broadcast to a shape, and row-major.
        type_of: Gives the library's own type for a name.
    """

    def __init__(
        self,
        exchange: object,
        place: Callable[[Any], tuple[Site, int, Callable[..., Any]]],
        dense: Callable[[Any, tuple[int, ...]], Any],
        type_of: Callable[[str], object],
        /,
    ) -> None: ...
    def are_plain(self, classes: tuple[type, ...], tensors: _Arrays, /) -> bool: ...

class Stream:
    """From h, c and the weights. It copies the weights, and advances the states where they lie."""

    def __init__(
        self, library: Library, network: Network, tf32: bool, weight_dtype: int, arrays: _Arrays, /
    ) -> None: ...
    def step_on_host(self, x: Any, empty: Callable[..., Any], dtype: object, /) -> Any:
        """Gives None, and does nothing, unless x is dense and right."""

    def advance(self, library: Library, x: Any, is_one_frame: bool, /) -> Any: ...

def device_count(backend: int, /) -> int: ...
def count_plans() -> int: ...
def xla_handlers() -> dict[tuple[str, str], dict[str, object]]: ...
def plan(
    operation: Literal["rnn", "gemm", "cholesky"], site: Site, attributes: Mapping[str, Any], /
) -> tuple[str, int, int, int]:
    """From native/attributes.hpp's fields to the variant, both workspaces, and a saved row's bytes."""

def rnn_forward(
    library: Library, network: Network, tf32: bool, arrays: _Arrays, zeroes_saved: bool, /
) -> _Arrays:
    """From x, h, c, lengths, resets, step_starts, row_keys and the weights to y, h, c and the saved array."""

def rnn_backward(
    library: Library, network: _Arrays, tf32: bool, arrays: _Arrays, wanted: Sequence[int], /
) -> list[Any]:
    """The saved array, dy, dh and dc come before the weights. `wanted` has positions in forward's arrays."""

def gemm(library: Library, arrays: _Arrays, alpha: float, beta: float, activation: int, tf32: bool, /) -> Any:
    """From a, b, c and bias to d."""

def cholesky(
    library: Library,
    arrays: _Arrays,
    symmetrize: bool,
    upper: bool,
    variant: str,
    /,
    gives_density: bool = False,
    by_columns: bool = False,
) -> _Arrays:
    """From a, jitter and b to the factor, x, the log determinant or else density [..., 1], and the status."""

def cholesky_solve(library: Library, arrays: _Arrays, variant: str, /, by_columns: bool = False) -> Any:
    """From the lower factor and b to x."""

def solve_triangular(
    library: Library,
    arrays: _Arrays,
    upper: bool,
    left: bool,
    unit_diagonal: bool,
    /,
    by_columns: bool = False,
) -> Any:
    """From a and b to x."""

def cholesky_inverse(library: Library, arrays: _Arrays, /, by_columns: bool = False) -> Any:
    """From the lower factor to the inverse of its matrix."""

def cholesky_gradient(library: Library, arrays: _Arrays, /) -> Any:
    """From the lower factor and its gradient to that of its matrix."""

def gaussian_gradient(library: Library, arrays: _Arrays, /) -> _Arrays:
    """From the factor, x [..., n, 1] and the density's gradient [..., 1] to the gradients of a and b."""
