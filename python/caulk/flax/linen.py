"""Replaces `flax.linen.RNN`."""

from typing import Any

import jax
from flax import linen
from flax.core import meta

from ..weights._flax import cell_of
from ._layer import Options, check_types, leave_to_flax, run

__all__ = ["RNN"]


class RNN(linen.RNN):
    """`flax.linen.RNN` on caulk's kernels, with the same arguments and parameters.

    A call also takes `resets`, of bool and laid out like the inputs without their last axis. True cuts a row
    before that step: the carry that would cross the cut, in either direction, becomes zero.
    """

    def __call__(
        self,
        inputs: jax.Array,
        *,
        initial_carry: Any = None,
        init_key: Any = None,
        seq_lengths: Any = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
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
            kind = cell_of(cell)
            check_types(cell, inputs)
            if "params" in self.variable_axes or self.variable_carry:
                raise ValueError("its variables change from step to step")
        except ValueError as reason:
            leave_to_flax(reason, resets)
            return super().__call__(
                inputs, initial_carry=initial_carry, init_key=init_key, seq_lengths=seq_lengths, **given
            )

        options, carry = Options.of(self, given), initial_carry
        shape = options.shape_of_a_step(inputs)
        if carry is None:
            carry = cell.initialize_carry(jax.random.key(0) if init_key is None else init_key, shape)
        if not cell.variables.get("params"):
            # Flax makes them, with the same keys, or says that they are missing.
            super().__call__(
                jax.numpy.zeros_like(inputs, shape=(1, *shape)), initial_carry=carry, time_major=True
            )
        parameters = meta.unbox(cell.variables["params"])
        return run(kind, parameters, cell.dtype, options, inputs, carry, seq_lengths, resets)
