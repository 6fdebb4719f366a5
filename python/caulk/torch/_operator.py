"""Makes a kernel a PyTorch operator, and sends each call down the cheapest route that is right for it.

| a call | goes |
|---|---|
| on plain tensors | straight to the kernel, through an autograd function if it needs one |
| that is being traced, or on a tensor subclass | through the dispatcher, as `torch.ops.caulk.<name>` |
| under `vmap` or `grad` | through an autograd function that `torch.func` can transform |
| under forward mode | to the same computation in PyTorch's own operators |
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad, profiler
from torch.compiler import is_dynamo_compiling
from torch.utils.flop_counter import register_flop_formula

from ._tensors import PLAIN_TYPES, TENSORS

# An operator's tensors are one flat sequence, with None for those that a call lacks.
Tensors: TypeAlias = Sequence[Any]
Dims: TypeAlias = Sequence[int | None]
Call: TypeAlias = Callable[[Any, Tensors], Tensors]  # It takes the options first.
Forms: TypeAlias = Sequence[tuple[Sequence[int], torch.dtype] | None]
Options = TypeVar("Options", bound=tuple[Any, ...])

_LIBRARY = torch.library.Library("caulk", "DEF")  # type: ignore[no-untyped-call]


class Operator(ABC, Generic[Options]):
    """Its schema has `fixed` tensors, then a list of them if it has `weights`, and then its options' fields.

    Exported programs store schemas, so one can only gain arguments that have defaults.
    """

    schema: ClassVar[str]
    fixed: ClassVar[int]
    options_type: Callable[..., Options]

    def __init__(self) -> None:
        name = _LIBRARY.define(self.schema, tags=[torch.Tag.pt2_compliant_tag])  # type: ignore[no-untyped-call]
        self.op = getattr(torch.ops.caulk, name).default
        self._fixed_arguments = [
            (a.name, str(a.type) != "Tensor") for a in self.op._schema.arguments[: self.fixed]
        ]
        self._has_list = "Tensor[] weights" in self.schema
        self._returns_list = self.schema.endswith("Tensor[]")
        for key, kernel in (
            ("CPU", self._run_repeatably),
            ("CUDA", self._run_repeatably),
            ("Autograd", self._differentiably),
        ):
            _LIBRARY.impl(name, self._for_dispatcher(kernel), key)  # type: ignore[no-untyped-call]
        torch.library.register_fake(self.op, self._for_dispatcher(self._fake), lib=_LIBRARY)
        torch.library.register_vmap(self.op, self._mapped_by_dispatcher, lib=_LIBRARY)
        register_flop_formula(self.op.overloadpacket, get_raw=True)(
            lambda *arguments, out_val: self.flops(*self._split(arguments))
        )

    @abstractmethod
    def output_forms(self, options: Options, tensors: Tensors) -> Forms:
        """Checks everything, for tracing and to name the cause of a refusal. Shapes may be symbolic."""

    @abstractmethod
    def launch(self, options: Options, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        """The native call. It checks the tensors and makes the outputs, of which some bytes may be unused."""

    @abstractmethod
    def flops(self, options: Options, tensors: Tensors) -> int:
        """As PyTorch counts them: two for each multiply-add of a product."""

    @abstractmethod
    def reference(self, options: Options, tensors: Tensors) -> Tensors:
        """A checked call's outputs, by PyTorch's own operators. One with no derivative may be None."""

    @abstractmethod
    def mapped(
        self, call: Call, size: int, dims: Dims, options: Options, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        """The outputs and their mapped axes, by calls on the tensors that `vmap` has unwrapped."""

    def for_backward(self, options: Options) -> Options:
        """With whatever `gradients` must know of the settings under which forward ran."""
        return options

    def kept(self, options: Options, outputs: Tensors) -> Tensors:
        """The outputs that `gradients` needs."""
        return ()

    def gradients(
        self, options: Options, tensors: Tensors, kept: Tensors, cotangents: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        """One for each tensor. It is differentiable in turn. A cotangent of None is zero."""
        return self.gradients_by_reference(options, tensors, cotangents, wanted)

    def gradients_by_reference(
        self, options: Options, tensors: Tensors, cotangents: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        chosen = [index for index, is_wanted in enumerate(wanted) if is_wanted]
        used: list[Tensor] = []

        def function(*varied: Tensor) -> list[Tensor]:
            replaced = dict(zip(chosen, varied, strict=True))
            outputs = self.reference(options, [replaced.get(i, t) for i, t in enumerate(tensors)])
            pairs = [
                (y, dy)
                for y, dy in zip(outputs, cotangents, strict=True)
                if y is not None and y.requires_grad and dy is not None
            ]
            used.extend(dy for _, dy in pairs)
            return [y for y, _ in pairs]

        if all(cotangent is None for cotangent in cotangents):
            return [None] * len(tensors)
        varied = [tensors[index] for index in chosen]
        if _are_functorch_transforms_active():
            gradients = torch.func.vjp(function, *varied)[1](used)
        else:  # that would refuse to run under hooks on saved tensors
            is_differentiable = torch.is_grad_enabled()
            with torch.enable_grad():
                # Through views, so that no path by which one tensor depends on another is counted here.
                views = [tensor.view_as(tensor) for tensor in varied]
                views = [view if view.requires_grad else view.detach().requires_grad_() for view in views]
                gradients = torch.autograd.grad(
                    function(*views), views, used, create_graph=is_differentiable, allow_unused=True
                )
        found = dict(zip(chosen, gradients, strict=True))
        return [found.get(index) for index in range(len(tensors))]

    def __call__(self, options: Options, *tensors: Any) -> Tensors:
        """An output that the call lacks is None or empty."""
        if is_direct(tensors):
            return self.directly(options, tensors)
        self._check_kinds(tensors)
        if is_forward_mode():
            return self._by_reference(options, tensors)
        if torch.compiler.is_compiling():
            return self._dispatched(options, tensors)
        if _are_functorch_transforms_active():
            return _TransformedNode.apply(self, options, *tensors)  # type: ignore[no-any-return, no-untyped-call]
        # What `is_grads_batched` wraps its tensors in takes no rule from Python.
        if any(torch._C._functorch.is_legacy_batchedtensor(t) for t in tensors if t is not None):
            return self._by_reference(options, tensors)
        return self._dispatched(options, tensors)

    def call(self, options: Options, tensors: Tensors) -> Tensors:
        """The same, as a `Call`."""
        return self(options, *tensors)

    def directly(self, options: Options, tensors: tuple[Any, ...]) -> Tensors:
        """For a caller that has asked `is_direct` itself."""
        if needs_gradients(tensors):
            return _apply_node(self, (self._run, options), *tensors)
        return self._run(options, tensors)

    def _check_kinds(self, tensors: Tensors) -> None:
        for (name, is_optional), tensor in zip(self._fixed_arguments, tensors, strict=False):
            if not isinstance(tensor, Tensor) and not (is_optional and tensor is None):
                raise TypeError(f"{name} must be a Tensor, got {type(tensor).__name__}")

    def _fake(self, options: Options, tensors: Tensors) -> Tensors:
        forms = self.output_forms(options, tensors)
        return [None if form is None else tensors[0].new_empty(form[0], dtype=form[1]) for form in forms]

    def _run(self, options: Options, tensors: Any, fills_gaps: bool = False) -> Tensors:
        try:
            # A call through the dispatcher, which alone fills gaps, has a range already.
            if profiler._is_profiler_enabled and not fills_gaps:
                with torch._C._profiler._RecordFunctionFast(self.op.name()):
                    return self.launch(options, tensors, fills_gaps)
            return self.launch(options, tensors, fills_gaps)
        except Exception:  # If the arguments are at fault, these raise what PyTorch would.
            self._check_kinds(tensors)
            self.output_forms(options, tensors)
            raise

    def _run_repeatably(self, options: Options, tensors: Tensors) -> Tensors:
        """Whoever calls through the dispatcher sees every output, and may compare two runs."""
        return self._run(options, tensors, fills_gaps=True)

    def _by_reference(self, options: Options, tensors: Tensors) -> Tensors:
        self.output_forms(options, tensors)
        return self.reference(options, tensors)

    def _dispatched(self, options: Options, tensors: Tensors) -> Tensors:
        listed = [list(tensors[self.fixed :])] if self._has_list else []
        outputs = self.op(*tensors[: self.fixed], *listed, *options)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)

    def _below_autograd(self, options: Options, tensors: Tensors) -> Tensors:
        with torch._C._AutoDispatchBelowAutograd():
            return self._dispatched(options, tensors)

    def _differentiably(self, options: Options, tensors: Tensors) -> Tensors:
        # Inside the dispatcher, `torch.func.grad` cannot take an autograd function.
        if is_forward_mode() or (_are_functorch_transforms_active() and needs_gradients(tensors)):
            return self._by_reference(options, tensors)
        if needs_gradients(tensors):
            return _apply_node(self, (self._below_autograd, options), *tensors)
        return self._below_autograd(options, tensors)

    def _split(self, arguments: Sequence[Any]) -> tuple[Options, Tensors]:
        listed = arguments[self.fixed] if self._has_list else []
        fields = arguments[self.fixed + self._has_list :]
        options = self.options_type(*(tuple(field) if isinstance(field, list) else field for field in fields))
        return options, (*arguments[: self.fixed], *listed)

    def _as_returned(self, values: Sequence[Any]) -> Any:
        if self._returns_list:
            return list(values)
        return values[0] if len(values) == 1 else tuple(values)

    def _for_dispatcher(self, kernel: Callable[[Options, Tensors], Tensors]) -> Callable[..., Any]:
        def adapted(*arguments: Any) -> Any:
            return self._as_returned(_filled(kernel(*self._split(arguments)), arguments[0]))

        return adapted

    def _mapped_by_dispatcher(self, info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        options, tensors = self._split(arguments)
        dims = (*in_dims[: self.fixed], *(in_dims[self.fixed] if self._has_list else []))
        outputs, out_dims = self.mapped(self._dispatched, info.batch_size, dims, options, tensors)
        return self._as_returned(_filled(outputs, arguments[0])), self._as_returned(out_dims)


def needs_gradients(tensors: Tensors) -> bool:
    if torch.is_grad_enabled():
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    return False


def will_need_gradients(tensors: Tensors) -> bool:
    """The same, seen through `vmap`, whose tensors never say that they do."""
    if needs_gradients(tensors):
        return True
    if not _are_functorch_transforms_active() or is_dynamo_compiling():
        return False
    inner = [torch._C._functorch.get_unwrapped(t) for t in tensors if _is_mapped(t)]
    return bool(inner) and will_need_gradients(inner)


def _is_mapped(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and torch._C._functorch.is_batchedtensor(tensor)


def is_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_tracing() -> bool:
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def is_direct(tensors: tuple[Any, ...], despite_transforms: bool = False) -> bool:
    """Whether their addresses hold their values, and nothing is watching what is done with them."""
    if (
        is_dynamo_compiling()
        or _is_torch_function_mode_enabled()
        or _len_torch_dispatch_stack()
        or _is_tracing()
    ):
        return False
    if (forward_ad._current_level >= 0 or _are_functorch_transforms_active()) and not despite_transforms:
        return False
    return TENSORS.are_plain(PLAIN_TYPES, tensors)


def _filled(outputs: Tensors, beside: Tensor) -> list[Tensor]:
    """A schema's outputs cannot be None."""
    return [
        torch.empty(0, dtype=torch.uint8, device=beside.device) if output is None else output
        for output in outputs
    ]


def _remember(ctx: Any, operator: Operator[Any], options: Any, tensors: Tensors, outputs: Tensors) -> None:
    ctx.operator, ctx.options, ctx.inputs = operator, operator.for_backward(options), len(tensors)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*tensors, *operator.kept(options, outputs))


def _backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    tensors, kept = saved[: ctx.inputs], saved[ctx.inputs :]
    return (
        None,
        None,
        *ctx.operator.gradients(ctx.options, tensors, kept, cotangents, ctx.needs_input_grad[2:]),
    )


class Caulk(torch.autograd.Function):
    """Users see this name in `grad_fn`. It is cheaper than the next, whose signature is inspected."""

    @staticmethod
    def forward(ctx: Any, operator: Operator[Any], kernel_and_options: Any, *tensors: Any) -> Any:
        kernel, options = kernel_and_options
        outputs = tuple(kernel(options, tensors))
        _remember(ctx, operator, options, tensors, outputs)
        return outputs

    backward = staticmethod(_backward)


# This skips the part of `apply` that is written in Python, which is all for `torch.func`.
_apply_node: Callable[..., Tensors] = super(torch.autograd.Function, Caulk).apply


class _TransformedNode(torch.autograd.Function):
    @staticmethod
    def forward(operator: Operator[Any], options: Any, *tensors: Any) -> Any:
        return tuple(operator(options, *tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        _remember(ctx, inputs[0], inputs[1], inputs[2:], output)

    backward = staticmethod(_backward)

    @staticmethod
    def vmap(info: Any, in_dims: Any, operator: Operator[Any], options: Any, *tensors: Any) -> Any:
        outputs, out_dims = operator.mapped(operator.call, info.batch_size, in_dims[2:], options, tensors)
        return tuple(outputs), tuple(out_dims)


def with_leading_batch(dims: Dims, tensors: Tensors, ranks: Sequence[int]) -> list[Any]:
    """For an operator that broadcasts: makes the mapped axis the outermost, beyond every batch axis.

    `ranks` counts each tensor's axes that are not batch axes.
    """
    rows = list(zip(tensors, dims, ranks, strict=True))
    batch_rank = max(t.dim() - (dim is not None) - rank for t, dim, rank in rows if t is not None)
    return [
        t if dim is None else t.movedim(dim, 0)[(slice(None), *[None] * (batch_rank + rank + 1 - t.dim()))]
        for t, dim, rank in rows
    ]
