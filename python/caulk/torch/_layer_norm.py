"""The layer-normalised LSTM."""

from typing import Any

import torch
from torch import nn

from .._network import Network, Norm, checked_epsilon, checked_norm, norm_shapes
from ._modules import LSTM


class LayerNormLSTM(LSTM):
    """`caulk.torch.LSTM` with its gates and its c normalised. The manual has the equations.

    Each layer and direction gains `gate_gain`, `cell_gain` and `cell_bias`, and with "apart" also
    `recurrent_gain`. `bias_ih` and `bias_hh` are added after the normalisation.

    Args:
        norm: "sum" normalises the sum of the input and recurrent products, and "apart" each by itself.
        eps: Is added to each variance.
    """

    _norm_names: tuple[str, ...] = ()

    def __init__(self, *args: Any, norm: Norm = "sum", eps: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.proj_size or self.memory == "lean":
            raise ValueError(f"a LayerNormLSTM takes no {'proj_size' if self.proj_size else 'lean memory'}")
        self.norm, self.eps = checked_norm(norm), checked_epsilon(eps)
        shapes = norm_shapes(self._network(False, False))
        self._norm_names = tuple(shapes)
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(self.weight_ih_l0.new_empty(shape)))  # type: ignore[operator]
        self._reset_norms()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self._reset_norms()

    def extra_repr(self) -> str:
        return super().extra_repr().replace(", kernels", f", norm={self.norm!r}, eps={self.eps}, kernels")

    @torch.no_grad()
    def _reset_norms(self) -> None:
        for name in self._norm_names:
            getattr(self, name).fill_(0 if name.startswith("cell_bias") else 1)

    def _own_forms(self) -> list[str]:
        return ["a LayerNormLSTM", *super()._own_forms()]

    def _weights(self) -> list[Any]:
        return super()._weights() + [getattr(self, name) for name in self._norm_names]

    def _network(self, batch_first: bool, saves: bool, cell_states: bool = False) -> Network:
        return (
            super()._network(batch_first, saves, cell_states)._replace(norm=self.norm, norm_epsilon=self.eps)
        )
