"""From a user's module to a graph, which needs neither its class nor PyTorch.

`torch.fx` traces it on one sample, so that every tensor is just some numbers of that sample, whatever its shape.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate

from pipeline.errors import Uncapturable, cause_of
from pipeline.frameworks.operators import ARITHMETIC, REARRANGING, SHAPED_LIKE, matrix_product
from pipeline.frameworks.pytorch import NeuralBSDF
from pipeline.frameworks.wires import GraphBuilder, Wires
from pipeline.model.encoding import Encoding
from pipeline.model.model_file import Model

MAX_OPERATIONS = 2**18  # for each sample. The plugin compiles each into the render's kernel
TOLERANCE = 1e-3  # rounding stays far below this, and a wrong graph far above


class _Capture(torch.fx.Interpreter):
    def __init__(self, traced: torch.fx.GraphModule, builder: GraphBuilder) -> None:
        super().__init__(traced)
        self.builder = builder
        self.extra_traceback = False
        self.tolerance = TOLERANCE

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        found: list[Any] = []
        map_aggregate((args, kwargs), found.append)
        name = target.__name__.split(".")[0].removesuffix("_copy")
        if name in ("rand", "randn", "randint") or name.startswith(("rand_", "randn_", "bernoulli", "normal")):
            raise Uncapturable(f"it draws random numbers (torch.{name})")
        if name == "getitem" or not any(isinstance(x, Wires) for x in found):
            return target(*args, **kwargs)  # the same for every sample: a constant
        try:
            return self.on_wires(name, target, args, kwargs)
        except (TypeError, KeyError, AttributeError):
            raise Uncapturable(f"it uses the operation torch.{name.lstrip('_')}, which a graph lacks") from None
        except (RuntimeError, ValueError, IndexError, ArithmeticError):
            raise Uncapturable(f"it uses torch.{name.lstrip('_')} in a way that a graph cannot") from None

    def rearranged(self, name: str, target: Any, first: Any, rest: Any, kwargs: Any) -> Wires | list[Wires]:
        """Run an operator that only moves numbers around on the wires' names."""
        lift = self.builder.lift
        # Some bring further numbers in, which need names too.
        if name == "constant_pad_nd":
            padding = rest[1] if len(rest) > 1 else 0
            rest = (rest[0], int(lift(padding).ids))
        elif name in ("copy", "slice_scatter", "select_scatter"):
            if not isinstance(first, Wires):
                first = first.nan_to_num(0, 0, 0)
            rest = (lift(rest[0]).ids, *rest[1:])

        if any(isinstance(x, Wires) for index in rest for x in (index if isinstance(index, list) else [index])):
            raise KeyError(name)  # a look-up by a computed index
        rest = map_aggregate(rest, lambda x: x.cpu() if torch.is_tensor(x) else x)
        moved = target(map_aggregate(first, lambda x: lift(x).ids), *rest, **kwargs)
        return Wires(self.builder, moved) if torch.is_tensor(moved) else [Wires(self.builder, x) for x in moved]

    def on_wires(self, name: str, target: Any, args: Any, kwargs: Any) -> Any:
        """Add the nodes for an operator, one of whose operands depends on the sample."""
        first, *rest = args
        if name in REARRANGING:
            return self.rearranged(name, target, first, rest, kwargs)
        if name in SHAPED_LIKE:
            return target(torch.zeros(first.ids.shape), *rest, **kwargs)
        if name == "_to" and kwargs.get("dtype", torch.float32).is_floating_point:
            # A graph computes in float32, so it differs from a module under autocast by that one's rounding.
            self.tolerance = max(self.tolerance, 4 * torch.finfo(kwargs.get("dtype", torch.float32)).eps)
            return first
        if name in ("mm", "bmm"):
            return matrix_product(*args)
        if name == "addmm" and not kwargs:
            return matrix_product(rest[0], rest[1], first)
        # PyTorch's own composites still update a temporary in place, and go on with the result.
        return ARITHMETIC[name.removesuffix("_")](self.builder.lift(first), *rest, **kwargs)


def capture(module: nn.Module, encoding: Encoding, examples: Tensor) -> Model:
    """The module, which must be in evaluation mode, as a model. It is held to the module on examples [N, inputs]."""
    builder = GraphBuilder(examples.shape[1])
    with torch.no_grad():
        try:
            traced = make_fx(torch.func.functionalize(lambda x: module(x)))(examples[:1].clone())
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
