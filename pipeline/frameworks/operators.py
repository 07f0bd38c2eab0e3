"""PyTorch's operators, by their ATen names, in terms of a graph's few operations. To support another, add a line."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from pipeline.frameworks.wires import Operand, Wires
from pipeline.model.fields import LARGEST

# These only move numbers around, so they run on the wires' names as they are.
REARRANGING = {
    *("alias", "cat", "chunk", "clone", "constant_pad_nd", "copy", "detach", "expand", "flatten", "flip", "gather"),
    *("index", "index_select", "lift_fresh", "narrow", "permute", "repeat", "reshape", "roll", "select"),
    *("select_scatter", "slice", "slice_scatter", "split", "split_with_sizes", "squeeze", "stack", "t", "transpose"),
    *("unbind", "unsqueeze", "view", "_unsafe_view"),
}
# These read only their operand's shape.
SHAPED_LIKE = {"empty_like", "full_like", "ones_like", "zeros_like", "new_empty", "new_full", "new_ones", "new_zeros"}
COMPARISONS = {"gt", "ge", "lt", "le", "eq", "ne"}
SERIES_LIMIT = 5e-3  # here two terms of a series are as exact as float32's own 1 + x


def _larger(a: Wires, b: Operand) -> Wires:
    return (a - b).apply("if_positive", a, b)


def _smaller(a: Wires, b: Operand) -> Wires:
    return (a - b).apply("if_positive", b, a)


def _clamp(x: Wires, min: Operand | None = None, max: Operand | None = None) -> Wires:
    x = x if min is None else _larger(x, min)
    return x if max is None else _smaller(x, max)


def _truncated(x: Wires) -> Wires:
    return x.apply("if_positive", x.apply("floor"), (x * -1).apply("floor") * -1)


def _rounded(x: Wires) -> Wires:
    """A half goes to the even neighbour."""
    below = x.apply("floor")
    excess = x - below - 0.5
    return below + excess.apply("abs").apply("if_positive", excess.apply("if_positive", 1, 0), _remainder(below, 2))


def _divided(a: Wires, b: Operand, rounding_mode: str | None = None) -> Wires:
    if rounding_mode is None:
        return a / b
    return _truncated(a / b) if rounding_mode == "trunc" else (a / b).apply("floor")


def _remainder(a: Wires, b: Operand) -> Wires:
    return a - (a / b).apply("floor") * b


def _differs(a: Wires, b: Operand = 0) -> Wires:
    return (a - b).apply("abs").apply("if_positive", 1, 0)


def _exp2(x: Wires) -> Wires:
    """It is exact for whole x up to ±32, since a grid's size may come from it. So each half of x is rounded apart."""
    whole = _clamp(_truncated(x), -32, 32)
    size = whole.apply("abs")
    half = (size * 0.5).apply("floor")
    a, b = (((part * math.log(2)).apply("exp") + 0.5).apply("floor") for part in (half, size - half))
    return whole.apply("if_positive", a * b, 1 / (a * b)) * ((x - whole) * math.log(2)).apply("exp")


def _cross(a: Wires, b: Operand, dim: int = -1) -> Wires:
    def rolled(x: Wires, by: int) -> Wires:
        return x.like(x.ids.roll(-by, dim))

    b = a.operand(b)
    return rolled(a, 1) * rolled(b, 2) - rolled(a, 2) * rolled(b, 1)


def _sigmoid(x: Wires) -> Wires:
    return (x * 0.5).apply("tanh") * 0.5 + 0.5


def _log1p(x: Wires) -> Wires:
    """Near zero, 1 + x would round x away, so a series stands in."""
    return (x.apply("abs") - SERIES_LIMIT).apply("if_positive", (x + 1).apply("log"), x - x * x * 0.5)


def _expm1(x: Wires) -> Wires:
    return (x.apply("abs") - SERIES_LIMIT).apply("if_positive", x.apply("exp") - 1, x + x * x * 0.5)


def _softplus(x: Wires, beta: float = 1, threshold: float = 20) -> Wires:
    x = x * beta
    smooth = x.apply("relu") + ((x.apply("abs") * -1).apply("exp") + 1).apply("log")
    if threshold < 20:  # from there on, the two are the same in float32
        smooth = (x - threshold).apply("if_positive", x, smooth)
    return smooth / beta


def _gelu(x: Wires, approximate: str = "none") -> Wires:
    if approximate == "tanh":
        return x * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("tanh") + 1) * 0.5
    return x * ((x * math.sqrt(0.5)).apply("erf") + 1) * 0.5


def _elu(x: Wires, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Wires:
    return x.apply("if_positive", x, ((_smaller(x, 0) * input_scale).apply("exp") - 1) * alpha) * scale


def _power(x: Wires, exponent: Any) -> Wires:
    """A negative x needs a whole exponent, as in PyTorch, which otherwise gives NaN."""
    is_number = isinstance(exponent, int | float)
    if is_number and float(exponent).is_integer() and 0 < abs(exponent) <= 8:
        product = math.prod([x] * (abs(int(exponent)) - 1), start=x)
        return product if exponent > 0 else 1 / product

    # The power of |x|, by way of its logarithm. A zero is kept out of that.
    size = x.apply("abs")
    magnitude = (size.apply("if_positive", size, 1).apply("log") * exponent).apply("exp")

    # An odd exponent keeps the sign of x. At zero, 0⁰ is 1 and a negative exponent overflows.
    if is_number:
        signed = x.apply("if_positive", magnitude, magnitude * -1) if exponent % 2 == 1 else magnitude
        return size.apply("if_positive", signed, LARGEST if exponent < 0 else float(exponent == 0))
    exponent = x.builder.lift(exponent)
    parity = exponent - (exponent * 0.5).apply("floor") * 2
    signed = x.apply("if_positive", magnitude, magnitude * (1 - parity * 2))
    at_zero = exponent.apply("if_positive", 0, (exponent * -1).apply("if_positive", LARGEST, 1))
    return size.apply("if_positive", signed, at_zero)


def _variance(
    x: Wires, dims: Sequence[int] | None = None, correction: float | None = None, keepdim: bool = False
) -> Wires:
    deviation = x - x.mean(dims, keepdim=True)
    total = (deviation * deviation).sum(dims, keepdim)
    return total / (x.ids.numel() / total.ids.numel() - (1 if correction is None else correction))


def _normalised(
    x: Wires, mean: Operand, variance: Operand, gain: Operand | None, bias: Operand | None, epsilon: float
) -> list[Wires]:
    y = (x - mean) / (x.builder.lift(variance) + epsilon).apply("sqrt")
    y = y if gain is None else y * gain
    return [y if bias is None else y + bias]


def _layer_norm(
    x: Wires, shape: Sequence[int], gain: Operand | None, bias: Operand | None, epsilon: float
) -> list[Wires]:
    dims = range(-len(shape), 0)
    return _normalised(x, x.mean(dims, True), _variance(x, dims, 0, True), gain, bias, epsilon)


def _batch_norm(x: Wires, gain: Any, bias: Any, mean: Any, variance: Any, *rest: Any) -> list[Wires]:
    """The statistics belong to dimension 1, which need not be the last."""
    shape = (-1, *[1] * (x.ids.ndim - 2))
    mean, variance, gain, bias = (part if part is None else part.view(shape) for part in (mean, variance, gain, bias))
    return _normalised(x, mean, variance, gain, bias, epsilon=rest[-1])


def _extreme(x: Wires, pick: Callable[[Wires, Wires], Wires], dims: Sequence[int] | None, keepdim: bool) -> Wires:
    dims = list(dims or range(x.ids.ndim))
    for dim in dims:
        x = functools.reduce(pick, map(x.like, x.ids.split(1, dim)))
    return x if keepdim else x.like(x.ids.squeeze(dims))


def _reduction(pick: Callable[[Wires, Wires], Wires]) -> Callable[..., Wires]:
    return lambda x, dim=None, keepdim=False: _extreme(x, pick, [dim] if isinstance(dim, int) else dim, keepdim)


def _norm(x: Wires, ord: float = 2, dims: Sequence[int] | None = None, keepdim: bool = False) -> Wires:
    size = x.apply("abs")
    if math.isinf(ord):
        return _extreme(size, _larger if ord > 0 else _smaller, dims, keepdim)
    if ord == 0:
        return size.apply("if_positive", 1, 0).sum(dims, keepdim)
    return _power(_power(size, ord).sum(dims, keepdim), 1 / ord)


def _softmax(x: Wires, dim: int, _to_float: bool) -> Wires:
    exponentials = (x - _extreme(x, _larger, [dim], keepdim=True)).apply("exp")
    return exponentials / exponentials.sum([dim], keepdim=True)


def _glu(x: Wires, dim: int = -1) -> Wires:
    value, gate = map(x.like, x.ids.chunk(2, dim))
    return value * _sigmoid(gate)


def matrix_product(a: Any, b: Any, bias: Any = None) -> Wires:
    """For two dimensions, or three with a batch. With a constant factor, it is a layer."""
    some = next(x for x in (a, b, bias) if isinstance(x, Wires))
    if isinstance(a, Wires) and torch.is_tensor(b) and b.ndim == 2:
        is_plain_bias = torch.is_tensor(bias) and bias.shape == b.shape[1:]
        if is_plain_bias:
            return a.times_matrix(b, bias)
        product = a.times_matrix(b)
    elif isinstance(b, Wires) and torch.is_tensor(a) and a.ndim == 2:
        product = b.like(b.like(b.ids.T).times_matrix(a.T).ids.T)
    else:
        left = some.builder.lift(a).ids
        right = some.builder.lift(b).ids
        product = (some.like(left.unsqueeze(-1)) * some.like(right.unsqueeze(-3))).sum([-2])
    return product if bias is None else product + bias


def _unary(op: str) -> Callable[[Wires], Wires]:
    return lambda x: x.apply(op)


# The first operand of each is wires. A comparison gives 1 or 0.
ARITHMETIC: dict[str, Callable[..., Wires | list[Wires]]] = {
    **{op: _unary(op) for op in ("relu", "erf", "sqrt", "log", "exp", "sin", "cos", "tanh", "floor", "abs")},
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else b * alpha),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else b * alpha),
    "rsub": lambda a, b: a * -1 + b,
    "mul": lambda a, b: a * b,
    "div": _divided,
    "floor_divide": lambda a, b: _divided(a, b, "floor"),
    "remainder": _remainder,
    "fmod": lambda a, b: a - _truncated(a / b) * b,
    "ceil": lambda x: (x * -1).apply("floor") * -1,
    "round": _rounded,
    "trunc": _truncated,
    "frac": lambda x: x - _truncated(x),
    "sign": lambda x: x.apply("if_positive", 1, 0) - (x * -1).apply("if_positive", 1, 0),
    "addcmul": lambda a, b, c, value=1: a + a.builder.lift(b) * c * value,
    "lerp": lambda a, b, share: a + (a * -1 + b) * share,
    "neg": lambda x: x * -1,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "log1p": _log1p,
    "expm1": _expm1,
    "pow": _power,
    "exp2": _exp2,
    "log2": lambda x: x.apply("log") / math.log(2),
    "eq": lambda a, b: 1 - _differs(a, b),
    "ne": _differs,
    **dict.fromkeys(("logical_not", "bitwise_not"), lambda x: 1 - _differs(x)),
    **dict.fromkeys(("logical_and", "bitwise_and"), lambda a, b: _differs(a * b)),
    **dict.fromkeys(("logical_or", "bitwise_or"), lambda a, b: _larger(_differs(a), _differs(a.operand(b)))),
    **dict.fromkeys(("logical_xor", "bitwise_xor"), lambda a, b: _differs(_differs(a), _differs(a.operand(b)))),
    "masked_fill": lambda x, mask, value: x.operand(mask).apply("if_positive", value, x),
    "gt": lambda a, b: (a - b).apply("if_positive", 1, 0),
    "le": lambda a, b: (a - b).apply("if_positive", 0, 1),
    "lt": lambda a, b: (a * -1 + b).apply("if_positive", 1, 0),
    "ge": lambda a, b: (a * -1 + b).apply("if_positive", 0, 1),
    "where": lambda condition, a, b: condition.apply("if_positive", a, b),
    "maximum": _larger,
    "minimum": _smaller,
    "clamp": _clamp,
    "clamp_min": _larger,
    "clamp_max": _smaller,
    "hardtanh": lambda x, low=-1, high=1: _clamp(x, low, high),
    "hardsigmoid": lambda x: _clamp(x / 6 + 0.5, 0, 1),
    "hardswish": lambda x: x * _clamp(x / 6 + 0.5, 0, 1),
    "leaky_relu": lambda x, slope=0.01: x.apply("if_positive", x, x * slope),
    "_prelu_kernel": lambda x, slope: x.apply("if_positive", x, x * slope),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "mish": lambda x: x * _softplus(x).apply("tanh"),
    "softplus": _softplus,
    "gelu": _gelu,
    "elu": _elu,
    "celu": lambda x, alpha=1: _elu(x, alpha, 1, 1 / alpha),
    "glu": _glu,
    "_softmax": _softmax,
    "sum": Wires.sum,
    "mean": Wires.mean,
    "prod": _reduction(Wires.__mul__),
    "amax": _reduction(_larger),
    "amin": _reduction(_smaller),
    "linalg_cross": _cross,
    "var": _variance,
    "std": lambda *arguments, **options: _variance(*arguments, **options).apply("sqrt"),
    "linalg_vector_norm": _norm,
    "native_layer_norm": _layer_norm,
    "native_batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _batch_norm,
}
