"""Hypothesis strategies that the tests of every framework share."""

from hypothesis import strategies as st

ACTIVATIONS = [None, "relu", "gelu_tanh", "silu", "sigmoid", "tanh"]
sizes = st.sampled_from([3, 1, 2, 5, 9, 17, 0])
batches = st.lists(st.sampled_from([2, 3, 1, 2, 3, 0]), max_size=2).map(tuple)


@st.composite
def broadcasting_to(draw, shape):
    kept = shape[draw(st.integers(0, len(shape))) :]
    return tuple(1 if draw(st.integers(0, 3)) == 3 else size for size in kept)


@st.composite
def gemm_shapes(draw):
    """Of a, b, c and bias; the last two may be None."""
    batch, m, n, k = draw(batches), draw(sizes), draw(sizes), draw(sizes)
    a, b, bias = ((*draw(broadcasting_to(batch)), *own) for own in ((m, k), (k, n), (n,)))
    return a, b, draw(st.none() | broadcasting_to((*batch, m, n))), bias if draw(st.booleans()) else None


@st.composite
def system_shapes(draw):
    """Of square matrices, and of right-hand sides."""
    batch, n = draw(batches), draw(sizes | st.just(40))
    return (*draw(broadcasting_to(batch)), n, n), (*draw(broadcasting_to(batch)), n, draw(sizes))
