"""ONNX's LSTM, GRU and RNN nodes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from .._network import Weights
from ._layers import Entry, refuse, stacked

_GATE_ORDERS = {"LSTM": [0, 2, 3, 1], "GRU": [1, 0, 2], "RNN": [0]}
_CELLS = {
    ("LSTM", "sigmoid", "tanh", "tanh"): "lstm",
    ("GRU", "sigmoid", "tanh"): "gru",
    ("RNN", "tanh"): "tanh",
    ("RNN", "relu"): "relu",
}
_BETWEEN_LAYERS = ("Identity", "Reshape", "Squeeze", "Transpose")


def from_onnx(model: Any, nodes: Sequence[str] | str | None = None) -> Weights:
    """From a ModelProto or its file. `nodes` names the layers, where it has others or they are no stack."""
    import onnx

    graph = _Graph(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    names = [node.name or node.output[0] for node in graph.recurrent]
    if nodes is None:
        layers = graph.recurrent
        if not all(graph.feeds(*pair) for pair in pairwise(layers)):
            raise ValueError(f"the recurrent nodes are not one stack. Choose with nodes= among {names}")
    else:
        chosen = [nodes] if isinstance(nodes, str) else nodes
        if unknown := [name for name in chosen if name not in names]:
            raise ValueError(f"there is no recurrent node {unknown[0]!r} among {names}")
        layers = [graph.recurrent[names.index(name)] for name in chosen]
    return stacked([_directions(graph, node) for node in layers])


class _Graph:
    """A model's nodes, with those of its branches and loops."""

    def __init__(self, model: Any) -> None:
        graphs = list(self._nested(model.graph))
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._stored = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._makers = {name: node for graph in graphs for node in graph.node for name in node.output}
        self.recurrent = [node for graph in graphs for node in graph.node if node.op_type in _GATE_ORDERS]

    def _nested(self, graph: Any) -> Iterator[Any]:
        yield graph
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.HasField("g"):
                yield from self._nested(attribute.g)

    def feeds(self, below: Any, above: Any) -> bool:
        name = above.input[0]
        while name in self._makers and self._makers[name].op_type in _BETWEEN_LAYERS:
            name = self._makers[name].input[0]
        return bool(name == below.output[0])

    def constant(self, name: str) -> Any:
        """Exporters often leave the slicing and joining of weights in the graph, so this does that."""
        from onnx import numpy_helper
        from onnx.reference import ReferenceEvaluator

        if name in self._stored:
            return numpy_helper.to_array(self._stored[name])
        if name not in self._makers:
            raise ValueError(f"the weights depend on {name!r}, which is not stored in the model")
        node = self._makers[name]
        inputs = {given: self.constant(given) for given in node.input if given}
        results: Any = ReferenceEvaluator(node, opsets=self._opsets).run([name], inputs)
        return results[0]


def _directions(graph: _Graph, node: Any) -> list[Entry]:
    from onnx import helper

    name = f"the node {node.name or node.output[0]!r}"
    options = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    inputs = [*node.input, *[""] * 8]
    w, r = graph.constant(inputs[1]), graph.constant(inputs[2])
    b, peepholes = (graph.constant(inputs[i]) if inputs[i] else None for i in (3, 7))
    if peepholes is not None and peepholes.any():
        refuse(name, "peepholes")
    if "clip" in options:
        refuse(name, "a clip")
    if options.get("input_forget"):
        refuse(name, "input_forget=1")
    if options.get("direction") == b"reverse":
        refuse(name, "only a reverse direction")
    if node.op_type == "GRU" and not options.get("linear_before_reset"):
        refuse(name, "linear_before_reset=0")

    usual = next(key[1:] for key in _CELLS if key[0] == node.op_type)
    given = [each.decode().lower() for each in options.get("activations", ())] or list(usual) * len(w)
    entries = []
    for direction in range(len(w)):
        activations = given[direction * len(usual) :][: len(usual)]
        cell = _CELLS.get((node.op_type, *activations)) or refuse(name, f"the activations {activations}")
        biases = () if b is None else b[direction].reshape(2, -1)
        entries.append(Entry(cell, w[direction], r[direction], *biases).reordered(_GATE_ORDERS[node.op_type]))
    return entries
