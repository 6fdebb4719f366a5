"""caulk.torch.LayerNormLSTM beside the loop that it replaces. On the CPU it takes one thread and one row."""

import argparse
from collections.abc import Callable, Sequence
from functools import partial

import torch
from cpu_timing import Rounds, Work, keep_freed_memory
from torch import Tensor
from torch.nn.functional import layer_norm, linear
from torch.utils.benchmark import Timer

from caulk.torch import LayerNormLSTM

STEPS = 100
TYPES = {"fp32": torch.float32, "fp16": torch.float16}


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


def as_graph(work: Work) -> Callable[[], object]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def on_gpu(work: Callable[[], object]) -> float:
    return 1e6 * float(Timer("work()", globals={"work": work}).blocked_autorange(min_run_time=0.1).median)


def compare(m: LayerNormLSTM, x: Tensor, trains: bool) -> str:
    ours, theirs = (partial(one_pass, network, m, x, trains) for network in (whole, loop))
    if x.is_cuda:
        pairs = {
            "eager": [on_gpu(ours), on_gpu(theirs)],
            "as graphs": [on_gpu(as_graph(ours)), on_gpu(as_graph(theirs))],
        }
    else:
        pairs = {
            "eager": list(Rounds({"ours": ours, "theirs": theirs}, 1).microseconds("ours", "theirs").values())
        }
    return "".join(
        f"  {name} {own:6.0f} /{peer:7.0f}{peer / own:7.2f}x" for name, (own, peer) in pairs.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda")
    parser.add_argument("--type", choices=TYPES, nargs="+", default=["fp32"])
    options = parser.parse_args()
    rows = 32 if options.device == "cuda" else 1
    torch.set_num_threads(1)
    keep_freed_memory()
    print(f"PyTorch {torch.__version__}; B = {rows}, T = {STEPS}; microseconds for caulk, and for the loop")
    for name in options.type:
        for hidden in (256, 512):
            for norm in ("sum", "apart"):
                m = LayerNormLSTM(hidden, hidden, norm=norm, device=options.device, dtype=TYPES[name])
                x = torch.randn(
                    STEPS, rows, hidden, device=options.device, dtype=TYPES[name], requires_grad=True
                )
                with torch.no_grad():
                    torch.testing.assert_close(whole(m, x[:4]), loop(m, x[:4]), atol=3e-2, rtol=0)
                for trains in (False, True):
                    mode = "training" if trains else "inference"
                    print(f"{name} H = {hidden} {norm:6}{mode:10}{compare(m, x, trains)}", flush=True)


if __name__ == "__main__":
    main()
