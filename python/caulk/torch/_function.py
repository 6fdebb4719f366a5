"""A plan's two passes as an autograd function. Every byte that they use comes from `torch.empty`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from ._batch import Batch

# For each layer and direction: the input and recurrent matrices, their biases, and the projection.
TENSORS_PER_ENTRY = 5


class Setup(NamedTuple):
    """All of a call but its differentiable tensors, which the caller has checked against it."""

    plan: _core.RnnPlan
    batch: Batch
    output_width: int
    h_shape: tuple[int, ...]
    c_shape: tuple[int, ...] | None
    state_dtype: torch.dtype
    dropout: float
    seed: Tensor | None


class Recurrence(torch.autograd.Function):
    """From x, h, c and the weights to y, h and c. What a network lacks is None."""

    @staticmethod
    def forward(
        ctx: Any, setup: Setup, x: Tensor, h: Tensor | None, c: Tensor | None, *weights: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        batch = setup.batch
        saved = _bytes_beside(x, batch.steps, batch.rows, setup.plan.saved_row_bytes)
        ctx.setup = setup
        ctx.set_materialize_grads(False)
        # The masks are saved so that autograd notices if they are changed in place.
        kept = (saved, batch.lengths, batch.resets, x, *weights)
        ctx.save_for_backward(*kept)
        ctx.forms = _forms(kept)
        return run_forward(setup, x, h, c, weights, saved)

    @staticmethod
    def backward(
        ctx: Any, dy: Tensor | None, dh: Tensor | None, dc: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError(
                "caulk's recurrent modules have no second derivatives, so no create_graph"
            )
        kept = ctx.saved_tensors
        if _forms(kept) != ctx.forms:
            raise RuntimeError(
                "an input or parameter changed its type, device or shape between forward and backward"
            )
        saved, lengths, resets, x, *weights = kept
        _, wants_x, wants_h, wants_c, *wants_weights = ctx.needs_input_grad
        # A hook on saved tensors may have given them back with other strides.
        saved, x = saved.contiguous(), with_dense_rows(x)
        lengths, dh, dc, *weights = (dense(tensor) for tensor in (lengths, dh, dc, *weights))
        dy = None if dy is None else with_dense_rows(dy)
        setup: Setup = ctx.setup._replace(batch=ctx.setup.batch._replace(lengths=lengths, resets=resets))

        dx = x.new_empty(x.shape) if wants_x else None
        d_initial = _new_states(setup, x, wants_h, wants_c)
        d_weights = [
            x.new_empty(weight.shape) if wanted and weight is not None else None
            for weight, wanted in zip(weights, wants_weights, strict=True)
        ]
        workspace = _bytes_beside(x, setup.plan.backward_workspace_bytes)
        setup.plan.backward(
            _call(setup, x, weights, saved, workspace),
            _sequence(setup.batch, dy),
            _addresses(dh, dc),
            _sequence(setup.batch, dx),
            _addresses(*d_initial),
            _entries(d_weights),
        )
        return None, dx, *d_initial, *d_weights


def run_forward(
    setup: Setup,
    x: Tensor,
    h: Tensor | None,
    c: Tensor | None,
    weights: Sequence[Tensor | None],
    saved: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    y = x.new_empty((*x.shape[:-1], setup.output_width))
    h_final, c_final = _new_states(setup, x, True, True)
    assert h_final is not None
    workspace = _bytes_beside(x, setup.plan.forward_workspace_bytes)
    call = _call(setup, x, weights, saved, workspace)
    setup.plan.forward(call, _sequence(setup.batch, y), _addresses(h, c), _addresses(h_final, c_final))
    return y, h_final, c_final


def with_dense_rows(sequence: Tensor) -> Tensor:
    """The other axes may have any strides."""
    return (sequence if sequence.stride(-1) == 1 else sequence.contiguous()).resolve_neg()


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous().resolve_neg()


def _call(
    setup: Setup, x: Tensor, weights: Sequence[Tensor | None], saved: Tensor | None, workspace: Tensor
) -> _core.RnnCall:
    batch = setup.batch
    resets = batch.resets
    return _core.RnnCall(
        stream=torch.cuda.current_stream(x.device).cuda_stream if x.is_cuda else 0,
        steps=batch.steps,
        batch=batch.rows,
        weights=_entries(weights),
        x=_sequence(batch, x),
        lengths=_address(batch.lengths),
        resets=(0, 0, 0) if resets is None else (resets.data_ptr(), resets.stride(0), resets.stride(1)),
        packing=(_address(batch.step_starts), len(x)),
        dropout=setup.dropout,
        seed=_address(setup.seed),
        saved=(0, 0) if saved is None else (saved.data_ptr(), saved.numel()),
        workspace=(workspace.data_ptr(), workspace.numel()),
    )


def _new_states(setup: Setup, x: Tensor, wants_h: bool, wants_c: bool) -> tuple[Tensor | None, Tensor | None]:
    return (
        x.new_empty(setup.h_shape, dtype=setup.state_dtype) if wants_h else None,
        x.new_empty(setup.c_shape, dtype=setup.state_dtype) if wants_c and setup.c_shape else None,
    )


def _bytes_beside(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape, dtype=torch.uint8)


def _forms(tensors: Sequence[Tensor | None]) -> list[object]:
    return [None if t is None else (t.dtype, t.device, t.shape) for t in tensors]


def _address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _addresses(h: Tensor | None, c: Tensor | None) -> tuple[int, int]:
    return _address(h), _address(c)


def _sequence(batch: Batch, tensor: Tensor | None) -> tuple[int, int, int]:
    return (0, 0, 0) if tensor is None else (tensor.data_ptr(), *batch.strides(tensor))


def _entries(tensors: Sequence[Tensor | None]) -> list[list[int]]:
    addresses = [_address(tensor) for tensor in tensors]
    return [addresses[i : i + TENSORS_PER_ENTRY] for i in range(0, len(addresses), TENSORS_PER_ENTRY)]
