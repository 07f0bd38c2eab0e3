"""From a user's module to a graph, which needs neither its class nor PyTorch.

`torch.fx` traces it on one sample, so that every tensor is just some numbers of that sample, whatever its shape.
"""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.overrides import TorchFunctionMode

from pipeline.errors import Uncapturable, cause_of
from pipeline.frameworks.look_ups import LOOK_UPS
from pipeline.frameworks.operators import ARITHMETIC, COMPARISONS, REARRANGING, SHAPED_LIKE, matrix_product
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.frameworks.whole_operators import WHOLE_ARITHMETIC, is_whole, wrapped
from pipeline.frameworks.wires import GraphBuilder, WholeWires, Wires
from pipeline.model.encoding import Encoding
from pipeline.model.model_file import Model

MAX_OPERATIONS = 2**18  # for each sample. The plugin compiles each into the render's kernel
TOLERANCE = 1e-3  # rounding stays far below this, and a wrong graph far above
BITWISE_IN_PLACE = {
    "__iand__": Tensor.bitwise_and_,
    "__ior__": Tensor.bitwise_or_,
    "__ixor__": Tensor.bitwise_xor_,
    "__ilshift__": Tensor.bitwise_left_shift_,
    "__irshift__": Tensor.bitwise_right_shift_,
}


class _PlainBitwise(TorchFunctionMode):
    """PyTorch cannot rewrite `x ^= y` and its like without mutation, but it can the methods that do the same."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return BITWISE_IN_PLACE.get(getattr(func, "__name__", ""), func)(*args, **kwargs or {})


def _has_wires(operands: Any) -> bool:
    found: list[Any] = []
    map_aggregate(operands, found.append)
    return any(isinstance(x, Wires) for x in found)


class _Capture(torch.fx.Interpreter):
    def __init__(self, traced: torch.fx.GraphModule, builder: GraphBuilder) -> None:
        super().__init__(traced)
        self.builder = builder
        self.extra_traceback = False
        self.tolerance = TOLERANCE
        self.dtype = torch.float32  # of the result of the operator at hand

    def run_node(self, node: torch.fx.Node) -> Any:
        result = node.meta.get("val")
        self.dtype = getattr(result[0] if isinstance(result, list | tuple) else result, "dtype", torch.float32)
        return super().run_node(node)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        name = target.__name__.split(".")[0].removesuffix("_copy")
        if name in ("rand", "randn", "randint") or name.startswith(("rand_", "randn_", "bernoulli", "normal")):
            raise Uncapturable(f"it draws random numbers (torch.{name})")
        if name == "getitem" or not _has_wires((args, kwargs)):
            return target(*args, **kwargs)  # the same for every sample: a constant
        try:
            return self.on_wires(name, target, args, kwargs)
        except (TypeError, KeyError, AttributeError):
            raise Uncapturable(f"it uses the operation torch.{name.lstrip('_')}, which a graph lacks") from None
        except (RuntimeError, ValueError, IndexError, ArithmeticError):
            raise Uncapturable(f"it uses torch.{name.lstrip('_')} in a way that a graph cannot") from None

    def as_result(self, x: Any) -> Wires:
        """Return an operand as wires of the type that the operator at hand gives."""
        return self.builder.whole(x) if is_whole(self.dtype) else self.builder.lift(x)

    def rearranged(self, name: str, target: Any, first: Any, rest: Any, kwargs: Any) -> Wires | list[Wires]:
        """Run an operator that only moves numbers around on the wires' names."""
        # Some bring further numbers in, which need names too.
        if name == "constant_pad_nd":
            padding = rest[1] if len(rest) > 1 else 0
            rest = (rest[0], int(self.as_result(padding).ids))
        elif name in ("copy", "slice_scatter", "select_scatter"):
            if not isinstance(first, Wires):
                first = first.nan_to_num(0, 0, 0)
            rest = (self.as_result(rest[0]).ids, *rest[1:])

        rest = map_aggregate(rest, lambda x: x.cpu() if torch.is_tensor(x) else x)
        moved = target(map_aggregate(first, lambda x: self.as_result(x).ids), *rest, **kwargs)
        wires = WholeWires if is_whole(self.dtype) else Wires
        return wires(self.builder, moved) if torch.is_tensor(moved) else [wires(self.builder, x) for x in moved]

    def converted(self, x: Wires) -> Wires:
        """Return the result of `.to(dtype)`."""
        if self.dtype == torch.bool:
            return cast(Wires, ARITHMETIC["ne"](self.builder.lift(x), 0))
        if is_whole(self.dtype):
            return wrapped(self.builder.whole(x), self.dtype)
        # A graph computes in float32, so it differs from a module under autocast by that one's rounding.
        self.tolerance = max(self.tolerance, 4 * torch.finfo(self.dtype).eps)
        return self.builder.lift(x)

    def computed(self, name: str, args: Any, kwargs: Any) -> Any:
        """Add the nodes for arithmetic. The type of its result says whether that is on whole numbers or on floats."""
        first, *rest = args
        if name == "pow" and not isinstance(first, Wires) and torch.as_tensor(first).tolist() in (2, 0.5):
            name, first, rest = "exp2", rest[0] * (1 if first == 2 else -1), []
        if is_whole(self.dtype):
            return wrapped(
                self.builder.whole(WHOLE_ARITHMETIC[name](self.as_result(first), *rest, **kwargs)), self.dtype
            )
        if name in COMPARISONS and is_whole(first) and is_whole(rest[0]):  # As floats, large ones would be rounded.
            first, rest = self.builder.whole(first) - rest[0], [0]
        rest = [self.builder.lift(x) if isinstance(x, Wires) else x for x in rest]
        return ARITHMETIC[name](self.builder.lift(first), *rest, **kwargs)

    def on_wires(self, name: str, target: Any, args: Any, kwargs: Any) -> Any:
        """Add the nodes for an operator, one of whose operands depends on the sample."""
        first, *rest = args
        if name in LOOK_UPS and _has_wires(rest):
            return LOOK_UPS[name](*args, **kwargs)
        if name in REARRANGING:
            return self.rearranged(name, target, first, rest, kwargs)
        if name in SHAPED_LIKE:
            return target(torch.zeros(first.ids.shape, dtype=self.dtype), *rest, **kwargs)
        if name == "_to":
            return self.converted(first)
        if name in ("mm", "bmm", "addmm") and is_whole(self.dtype):
            raise ValueError("a graph's layers are of floats")
        if name in ("mm", "bmm"):
            return matrix_product(*args)
        if name == "addmm" and not kwargs:
            return matrix_product(rest[0], rest[1], first)
        # PyTorch's own composites still update a temporary in place, and go on with the result.
        return self.computed(name.strip("_") if name.startswith("__") else name.removesuffix("_"), args, kwargs)


def capture(module: nn.Module, encoding: Encoding, examples: Tensor) -> Model:
    """The module, which must be in evaluation mode, as a model. It is held to the module on examples [N, inputs]."""
    builder = GraphBuilder(examples.shape[1])

    def forward(x: Tensor) -> Tensor:
        with _PlainBitwise():
            return module(x)

    with torch.no_grad():
        try:
            traced = make_fx(torch.func.functionalize(forward))(examples[:1].clone())
        except Exception as error:  # the user's code, under a tracer
            if "_local_scalar_dense" in str(error) or "data-dependent" in str(error):
                raise Uncapturable("it reads a tensor's value in Python (`if`, `.item()`)") from None
            raise Uncapturable(f"it cannot be traced ({cause_of(error)[:200]})") from None
        traced.graph.eliminate_dead_code()
        interpreter = _Capture(traced, builder)
        output = interpreter.run(Wires(builder, torch.arange(examples.shape[1])[None]))
        builder.value(builder.lift(output).ids, is_output=True)

        if not builder.layers:
            raise Uncapturable("it has no layer")
        products = sum(builder.layers[node.argument].weight.size for node in builder.nodes if node.op == "linear")
        if products + builder.starts[-1] > MAX_OPERATIONS:
            raise Uncapturable(f"it is past the limit of {MAX_OPERATIONS:,} operations for each sample")
        model = Model(encoding, builder.layers, nodes=tuple(builder.nodes))
        if not np.isfinite(model.flat_weights()).all():
            raise Uncapturable("one of its weights or constant tensors is not finite")
        expected = module(examples.clone()).cpu()
        found = NeuralBSDF(model).outputs(examples.T.cpu(), None).T
    if not expected.isfinite().all():
        raise Uncapturable("its result is not finite for some pairs of directions")
    if not (found - expected).abs().mean() <= interpreter.tolerance * (1 + expected.abs().mean()):
        raise Uncapturable("a sample's result depends on the rest of its batch, or on code outside PyTorch")
    return model
