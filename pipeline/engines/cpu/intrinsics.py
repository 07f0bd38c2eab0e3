"""What Numba lacks: SIMD vectors as wide as the host's, views that count no references, and atomics."""

import os
import sys
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen
from numba.extending import intrinsic, models, register_model


def lanes_for(features: str) -> int:
    enabled = features.split(",")
    return 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4


_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
# Floats in a register. LLVM splits or joins vectors of any width, so the variable lets one host test the others'.
LANES = int(os.environ.get("PIPELINE_SIMD_LANES") or lanes_for(_FEATURES))
# Floats that a matrix product handles abreast: two registers, or four of NEON's, which has twice as many.
STRIP = 16 if LANES == 4 and "+sse2" not in _FEATURES else 2 * LANES

_I32, _F32 = ir.IntType(32), ir.FloatType()


def native(**options: Any) -> Callable[[Any], Any]:
    """`numba.njit` for a piece of the kernel: callable from other pieces only, which halves the compile time."""
    defaults = {"error_model": "numpy", "fastmath": {"contract"}, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**defaults | options)


class Vector(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(name=f"Vector{lanes}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_F32, vector.lanes))


def _address(context: Any, builder: Any, signature: Any, arguments: Any, dimensions: int = 2) -> Any:
    """&array[i, j], where those are a call's first arguments."""
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    indices = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in range(1, dimensions + 1)]
    return cgutils.get_item_pointer(context, builder, signature.args[0], array, indices)


def _shuffle(builder: Any, a: Any, b: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes)))


def _loader(lanes: int) -> Any:
    @intrinsic
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer_type = ir.VectorType(_F32, lanes).as_pointer()
            return builder.load(
                builder.bitcast(_address(context, builder, signature, arguments), pointer_type), align=4
            )

        return Vector(lanes)(array, row, column), emit

    return load


def _zeros(lanes: int) -> Any:
    @intrinsic
    def zeros(typing: Any) -> Any:
        return Vector(lanes)(), lambda *_: ir.Constant(ir.VectorType(_F32, lanes), None)

    return zeros


load_strip, load_register = _loader(STRIP), _loader(LANES)
zero_strip, zero_register = _zeros(STRIP), _zeros(LANES)


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, arguments), arguments[3].type.as_pointer())
        builder.store(arguments[3], pointer, align=4)

    return types.void(array, row, column, vector), emit


@intrinsic
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c. A scalar `a` is broadcast."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        factor, vector_type = arguments[0], arguments[1].type
        if factor.type != vector_type:
            first = builder.insert_element(ir.Constant(vector_type, ir.Undefined), factor, _I32(0))
            factor = _shuffle(builder, first, first, [0] * b.lanes)
        function_type = ir.FunctionType(vector_type, [vector_type] * 3)
        function = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.fmuladd.v{b.lanes}f32")
        return builder.call(function, [factor, *arguments[1:]])

    return b(a, b, c), emit


@intrinsic
def unless_negative(typing: Any, gate: Any, value: Any) -> Any:
    """0 where gate <= 0, and `value` elsewhere. A NaN passes, as it does through PyTorch's ReLU."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        zero = ir.Constant(arguments[0].type, None)
        return builder.select(builder.fcmp_ordered("<=", arguments[0], zero), zero, arguments[1])

    return value(gate, value), emit


@intrinsic
def add_sums(typing: Any, array: Any, row: Any, column: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """array[row, column:column + 4] += sum(a), sum(b), sum(c), sum(d)."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def add_neighbours(x: Any, y: Any) -> Any:
            # Within each group of four lanes, where shuffles are cheapest.
            even = [group + lane for group in range(0, LANES, 4) for lane in (0, 2, LANES, LANES + 2)]
            return builder.fadd(_shuffle(builder, x, y, even), _shuffle(builder, x, y, [lane + 1 for lane in even]))

        groups = add_neighbours(add_neighbours(*arguments[3:5]), add_neighbours(*arguments[5:7]))
        pointer = builder.bitcast(_address(context, builder, signature, arguments), ir.VectorType(_F32, 4).as_pointer())
        total = builder.load(pointer, align=4)
        for group in range(0, LANES, 4):
            total = builder.fadd(total, _shuffle(builder, groups, groups, range(group, group + 4)))
        builder.store(total, pointer, align=4)

    return types.void(array, row, column, a, b, c, d), emit


@intrinsic
def matrix_at(typing: Any, flat: Any, start: Any, rows: Any, columns: Any) -> Any:
    """flat[start:].reshape(rows, columns). It counts no references, which threads would contend for."""
    matrix_type = types.Array(flat.dtype, 2, "C")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = [context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (2, 3)]
        item = context.get_constant(types.intp, flat.dtype.bitwidth // 8)
        matrix = context.make_array(matrix_type)(context, builder)
        data = _address(context, builder, signature, arguments, dimensions=1)
        strides = [builder.mul(shape[1], item), item]
        context.populate_array(matrix, data=data, shape=shape, strides=strides, itemsize=item, meminfo=None)
        return matrix._getvalue()

    return matrix_type(flat, start, rows, columns), emit


@intrinsic
def fetch_and_add_one(typing: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, dimensions=1)
        return builder.atomic_rmw("add", address, ir.IntType(64)(1), "acq_rel")

    return types.int64(counters, index), emit


@intrinsic
def claim(typing: Any, counters: Any, index: Any, value: Any) -> Any:
    """Add one to the counter if it still has this value, and say whether it had."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, old = _address(context, builder, signature, arguments, dimensions=1), arguments[2]
        return builder.extract_value(builder.cmpxchg(address, old, builder.add(old, old.type(1)), "monotonic"), 1)

    return types.boolean(counters, index, types.int64), emit


@intrinsic
def read_counter(typing: Any, counters: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_address(context, builder, signature, arguments, dimensions=1), "acquire", 8)

    return types.int64(counters, index), emit


yield_core = types.ExternalFunction("SwitchToThread" if sys.platform == "win32" else "sched_yield", types.int32())
