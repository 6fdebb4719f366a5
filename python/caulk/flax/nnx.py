"""Replaces `flax.nnx.RNN`."""

from typing import Any

import jax
from flax import nnx
from flax.nnx.nn import dtypes

from ..weights._flax import cell_of, parameters_of
from ._layer import Options, check_types, leave_to_flax, run

__all__ = ["RNN"]


class RNN(nnx.RNN):
    """`flax.nnx.RNN` on caulk's kernels, with the same arguments and state, and `resets` as for linen."""

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: Any = None,
        seq_lengths: Any = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Any = None,
        resets: Any = None,
    ) -> Any:
        given = {
            "return_carry": return_carry,
            "time_major": time_major,
            "reverse": reverse,
            "keep_order": keep_order,
        }
        cell: Any = self.cell
        try:
            kind, parameters = cell_of(cell), parameters_of(cell)
            check_types(cell, inputs)
            if getattr(cell, "promote_dtype", dtypes.promote_dtype) is not dtypes.promote_dtype:
                raise ValueError("its cell has a promote_dtype of its own")
            if any(axis not in (None, nnx.Carry) for axis in {**self.state_axes}.values()):
                raise ValueError("its state changes from step to step")
        except ValueError as reason:
            leave_to_flax(reason, resets)
            return super().__call__(
                inputs, initial_carry=initial_carry, seq_lengths=seq_lengths, rngs=rngs, **given
            )

        options, carry = Options.of(self, given), initial_carry
        rngs = self.rngs if rngs is None else rngs
        rngs = rngs.carry.fork() if isinstance(rngs, nnx.Rngs) else rngs
        if carry is None:
            carry = cell.initialize_carry(options.shape_of_a_step(inputs), rngs)
        return run(kind, parameters, cell.dtype, options, inputs, carry, seq_lengths, resets)
