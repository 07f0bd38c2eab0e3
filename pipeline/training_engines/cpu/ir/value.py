"""Numbers and vectors in the kernel, and the arithmetic on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.training_engines.cpu.ir.code import Code

# LLVM's names for the types of single numbers.
BOOL = "i1"
INT32 = "i32"
INT = "i64"
FLOAT = "float"
DOUBLE = "double"
POINTER = "ptr"


def is_integer(element: str) -> bool:
    """Return whether this is one of LLVM's integer types, which include BOOL."""
    return element in (BOOL, INT32, INT)


def type_name(element: str, lanes: int) -> str:
    """Return LLVM's name for a vector of `lanes` elements, or for a single one if `lanes` is 0."""
    return f"<{lanes} x {element}>" if lanes else element


class Value:
    """A number, or a vector of numbers, that the kernel will have when it runs.

    Operators work lane by lane. Their right-hand side may also be a Python number or a single value, which then
    counts for every lane.

    Attributes:
        code: The module that operations on this value are written to.
        element: The type of each number, such as FLOAT.
        lanes: The length of the vector, or 0 for a single number.
        text: How the IR refers to it: a register such as "%v12", or a constant.
    """

    def __init__(self, code: Code, element: str, lanes: int, text: str) -> None:
        self.code = code
        self.element = element
        self.lanes = lanes
        self.text = text
        self.type = type_name(element, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, x: Operand) -> Value:
        """Return `x` with this value's type and number of lanes."""
        if not isinstance(x, Value):
            return self.code.constant(self.element, self.lanes, x)
        if self.lanes and not x.lanes:
            return x.broadcast(self.lanes)
        return x

    # Arithmetic. The flag `contract` lets LLVM fuse a product and a sum into one instruction.

    def _binary(self, other: Operand, *, of_ints: str, of_floats: str = "", gives: str | None = None) -> Value:
        instruction = of_ints if is_integer(self.element) else of_floats
        return self.code.emit(gives or self.element, self.lanes, f"{instruction} {self}, {self.like(other).text}")

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="add", of_floats="fadd contract")

    def __radd__(self, other: float) -> Value:
        return self + other

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="sub", of_floats="fsub contract")

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="mul", of_floats="fmul contract")

    def __rmul__(self, other: float) -> Value:
        return self * other

    def __truediv__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="sdiv", of_floats="fdiv")

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __floordiv__(self, other: Index) -> Value:
        """Divide integers. This rounds towards zero, so it agrees with Python only where neither is negative."""
        return self._binary(other, of_ints="sdiv")

    def __mod__(self, other: Index) -> Value:
        return self._binary(other, of_ints="srem")

    def intrinsic(self, name: str, *others: Value) -> Value:
        """Call one of LLVM's built-in functions of floats, with this value as the first argument."""
        vector_suffix = f"v{self.lanes}" if self.lanes else ""
        bits = 32 if self.element == FLOAT else 64
        function = f"{self.type} @llvm.{name}.{vector_suffix}f{bits}"
        arguments = (self, *others)
        self.code.declarations.add(f"declare {function}({', '.join(x.type for x in arguments)})")
        return self.code.emit(self.element, self.lanes, f"call {function}({', '.join(map(str, arguments))})")

    def __abs__(self) -> Value:
        return self.intrinsic("fabs")

    def sqrt(self) -> Value:
        """Return the square root."""
        return self.intrinsic("sqrt")

    def multiply_add(self, factor: Value, addend: Value) -> Value:
        """Return self * factor + addend, as one instruction where the processor has it."""
        return self.intrinsic("fmuladd", factor, addend)

    # Bits and conversions.

    def __and__(self, other: Index) -> Value:
        return self._binary(other, of_ints="and")

    def __or__(self, other: Index) -> Value:
        return self._binary(other, of_ints="or")

    def __invert__(self) -> Value:
        return self._binary(-1, of_ints="xor")

    def __lshift__(self, bits: int) -> Value:
        return self._binary(bits, of_ints="shl")

    def __rshift__(self, bits: int) -> Value:
        return self._binary(bits, of_ints="ashr")

    def _cast(self, instruction: str, element: str) -> Value:
        return self.code.emit(element, self.lanes, f"{instruction} {self} to {type_name(element, self.lanes)}")

    def reinterpret(self, element: str) -> Value:
        """Return the same bits, read as another type."""
        return self._cast("bitcast", element)

    def to(self, element: str) -> Value:
        """Return the nearest number of the type FLOAT or DOUBLE."""
        if element == self.element:
            return self
        if is_integer(self.element):
            return self._cast("sitofp", element)
        return self._cast("fpext" if element == DOUBLE else "fptrunc", element)

    def widened(self) -> Value:
        """Return an INT32 as an INT."""
        return self._cast("sext", INT)

    def narrowed(self) -> Value:
        """Return an INT as an INT32."""
        return self._cast("trunc", INT32)

    def bits(self) -> Value:
        """Return a vector of BOOL as one INT, with a bit for each lane."""
        return self.code.emit(f"i{self.lanes}", 0, f"bitcast {self} to i{self.lanes}")._cast("zext", INT)

    def lowest_bit(self) -> Value:
        """Return the position of the lowest bit that is set in an INT, which must not be zero."""
        self.code.declarations.add("declare i64 @llvm.cttz.i64(i64, i1)")
        return self.code.emit(INT, 0, f"call i64 @llvm.cttz.i64({self}, i1 true)")

    # Comparisons. Each gives a BOOL for each lane, which is false if either side is NaN.

    def __lt__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="icmp slt", of_floats="fcmp olt", gives=BOOL)

    def __gt__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="icmp sgt", of_floats="fcmp ogt", gives=BOOL)

    def __ge__(self, other: Operand) -> Value:
        return self._binary(other, of_ints="icmp sge", of_floats="fcmp oge", gives=BOOL)

    def equals(self, other: Operand) -> Value:
        """Compare in the kernel. `==` keeps its Python meaning, so that values can be keys of a dictionary."""
        return self._binary(other, of_ints="icmp eq", of_floats="fcmp oeq", gives=BOOL)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose by this condition, as `torch.where` does. Two Python numbers give a FLOAT."""
        if isinstance(if_true, Value):
            model = if_true
        elif isinstance(if_false, Value):
            model = if_false
        else:
            model = self.code.constant(FLOAT, self.lanes, 0)
        instruction = f"select {self}, {model.like(if_true)}, {model.like(if_false)}"
        return self.code.emit(model.element, model.lanes, instruction)

    def at_least(self, low: Operand) -> Value:
        """Return max(self, low). A NaN stays a NaN, as it does in PyTorch's ReLU."""
        return (self < low).select(low, self)

    def at_most(self, high: Operand) -> Value:
        """Return min(self, high). A NaN stays a NaN."""
        return (self > high).select(high, self)

    # Moving numbers between lanes.

    def shuffle(self, other: Value, picks: Sequence[int]) -> Value:
        """Lay this vector and `other` end to end, and return the lanes with the numbers `picks`."""
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self.code.emit(self.element, len(picks), f"shufflevector {self}, {other}, <{len(picks)} x i32> <{mask}>")

    def concatenate(self, other: Value) -> Value:
        """Return this vector followed by `other`, which has the same length."""
        return self.shuffle(other, range(2 * self.lanes))

    def broadcast(self, lanes: int) -> Value:
        """Return a vector with this single number in every lane."""
        instruction = f"insertelement {type_name(self.element, lanes)} poison, {self}, i32 0"
        in_first_lane = self.code.emit(self.element, lanes, instruction)
        return in_first_lane.shuffle(in_first_lane, [0] * lanes)

    def sum(self) -> Value:
        """Return the sum of the lanes, by adding the vector's two halves until one number is left."""
        x = self
        while x.lanes > 1:
            half = x.lanes // 2
            x = x.shuffle(x, range(half)) + x.shuffle(x, range(half, x.lanes))
        return self.code.emit(self.element, 0, f"extractelement {x}, i32 0")


# An integer, or any number, that is known either now or only when the kernel runs.
Index = int | Value
Operand = float | Value
