"""caulk.torch.LayerNormLSTM beside the loop that it replaces, in fp32."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from suites import MODES, check
from tables import Options, Table, ratios
from timing import Rounds, Work, as_graph, queued_calls
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from caulk.torch import LayerNormLSTM

STEPS = 100
ROWS = {"cuda": 32, "cpu": 1}


def loop(m: LayerNormLSTM, x: Tensor) -> Tensor:
    """As torchaudio's transducer has it, with the product of x taken beforehand."""
    p, units = dict(m.named_parameters()), m.hidden_size
    h = c = x.new_zeros(x.shape[1], units)
    from_input, bias = linear(x, p["weight_ih_l0"]), p["bias_ih_l0"] + p["bias_hh_l0"]
    if m.norm == "apart":
        from_input = layer_norm(from_input, (4 * units,), p["gate_gain_l0"], bias)
    outputs = []
    for given in from_input:
        from_state = linear(h, p["weight_hh_l0"])
        if m.norm == "apart":
            gates = given + layer_norm(from_state, (4 * units,), p["recurrent_gain_l0"])
        else:
            gates = layer_norm(given + from_state, (4 * units,), p["gate_gain_l0"], bias)
        i, f, g, o = gates.chunk(4, -1)
        c = layer_norm(
            f.sigmoid() * c + i.sigmoid() * g.tanh(), (units,), p["cell_gain_l0"], p["cell_bias_l0"]
        )
        h = o.sigmoid() * c.tanh()
        outputs.append(h)
    return torch.stack(outputs)


def whole(m: LayerNormLSTM, x: Tensor) -> Tensor:
    return m(x)[0]  # type: ignore[no-any-return]


def one_pass(
    network: Callable[[LayerNormLSTM, Tensor], Tensor], m: LayerNormLSTM, x: Tensor, trains: bool
) -> Sequence[Tensor]:
    with torch.set_grad_enabled(trains):
        y = network(m, x)
        return torch.autograd.grad(y, [x, *m.parameters()], y.detach()) if trains else [y]


def against_a_loop(options: Options) -> Iterator[Table]:
    forms: dict[str, Callable[[Work], Work]] = {f"{options.processor}, eagerly": lambda work: work}
    if options.device == "cuda":
        forms["GPU, both as graphs"] = as_graph
    table = Table("layer normalisation", ["H, norm", *forms])
    for hidden, norm in itertools.product((256, 512), ("sum", "apart")):
        m = LayerNormLSTM(hidden, hidden, norm=norm, device=options.device)  # type: ignore[arg-type]
        x = torch.randn(STEPS, ROWS[options.device], hidden, device=options.device, requires_grad=True)
        check("caulk", one_pass(whole, m, x[:4], False), one_pass(loop, m, x[:4], False), 1e-2)
        cells = []
        for form in forms.values():
            sides = {"caulk": whole, "peer": loop}.items()
            works = (
                {name: form(partial(one_pass, side, m, x, mode == "training")) for name, side in sides}
                for mode in MODES
            )
            cells.append(ratios(Rounds(each, options.seconds, queued_calls).gain() for each in works))
        table.add(f"{hidden}, {norm}", *cells)
    yield table
