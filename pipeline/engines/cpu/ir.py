"""Writing LLVM IR with Python's operators. Every operation on a `Value` adds a line to the function being written."""

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pipeline.engines.cpu.intrinsics import LANES

INT, POINTER, FLOAT, DOUBLE = "i64", "ptr", "float", "double"


class Value:
    def __init__(self, code: "Code", element: str, lanes: int, text: str) -> None:
        """`lanes` is 0 for a single number."""
        self.code, self.element, self.lanes, self.text = code, element, lanes, text
        self.type = f"<{lanes} x {element}>" if lanes else element

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def like(self, x: Any) -> "Value":
        """A Python number or a single value, with this one's type."""
        if isinstance(x, Value):
            return x if x.lanes or not self.lanes else x.spread(self.lanes)
        return self.code.constant(self.element, self.lanes, x)

    def _gives(self, instruction: str, element: str = "", lanes: int | None = None) -> "Value":
        return self.code.emit(element or self.element, self.lanes if lanes is None else lanes, instruction)

    def binary(self, of_floats: str, of_ints: str, other: Any, is_reflected: bool = False, gives: str = "") -> "Value":
        a, b = (self.like(other), self) if is_reflected else (self, self.like(other))
        return self._gives(f"{of_ints if self.element[0] == 'i' else of_floats} {a}, {b.text}", gives)

    def __add__(self, other: Any) -> "Value":
        return self.binary("fadd contract", "add", other)

    def __sub__(self, other: Any) -> "Value":
        return self.binary("fsub contract", "sub", other)

    def __rsub__(self, other: Any) -> "Value":
        return self.binary("fsub contract", "sub", other, is_reflected=True)

    def __mul__(self, other: Any) -> "Value":
        return self.binary("fmul contract", "mul", other)

    def __truediv__(self, other: Any) -> "Value":
        return self.binary("fdiv", "sdiv", other)

    def __mod__(self, other: Any) -> "Value":
        return self.binary("frem", "srem", other)

    def __lt__(self, other: Any) -> "Value":
        return self.binary("fcmp olt", "icmp slt", other, gives="i1")

    def __gt__(self, other: Any) -> "Value":
        return self.binary("fcmp ogt", "icmp sgt", other, gives="i1")

    def __abs__(self) -> "Value":
        return self.intrinsic("fabs")

    __radd__, __rmul__, __floordiv__ = __add__, __mul__, __truediv__

    def equals(self, other: Any) -> "Value":
        return self.binary("fcmp oeq", "icmp eq", other, gives="i1")

    def select(self, a: Any, b: Any) -> "Value":
        typed = a if isinstance(a, Value) else b if isinstance(b, Value) else self.code.constant(FLOAT, self.lanes, 0)
        return typed._gives(f"select {self}, {typed.like(a)}, {typed.like(b)}")

    def at_least(self, low: Any) -> "Value":
        """A NaN passes, as it does through PyTorch's ReLU."""
        return (self < low).select(low, self)

    def at_most(self, high: Any) -> "Value":
        return (self > high).select(high, self)

    def intrinsic(self, name: str, *others: "Value") -> "Value":
        full = f"@llvm.{name}.{f'v{self.lanes}' * bool(self.lanes)}f{32 if self.element == FLOAT else 64}"
        self.code.declarations.add(f"declare {self.type} {full}({', '.join([self.type] * (1 + len(others)))})")
        return self._gives(f"call {self.type} {full}({', '.join(map(str, (self, *others)))})")

    def cast(self, how: str, element: str) -> "Value":
        return self._gives(f"{how} {self} to {Value(self.code, element, self.lanes, '').type}", element)

    def shuffled(self, other: "Value", picks: Sequence[int]) -> "Value":
        mask = ", ".join(f"i32 {pick}" for pick in picks)
        return self._gives(f"shufflevector {self}, {other}, <{len(picks)} x i32> <{mask}>", lanes=len(picks))

    def spread(self, lanes: int) -> "Value":
        first = self._gives(f"insertelement <{lanes} x {self.element}> poison, {self}, i32 0", lanes=lanes)
        return first.shuffled(first, [0] * lanes)

    def total(self) -> "Value":
        x = self
        while (half := x.lanes // 2) > 0:
            x = x.shuffled(x, range(half)) + x.shuffled(x, range(half, 2 * half))
        return x._gives(f"extractelement {x}, i32 0", lanes=0)


class Matrix(NamedTuple):
    """Memory, as rows. Python's own numbers in an index become constant displacements."""

    base: Value
    pitch: Any = 0  # elements from row to row
    step: Any = 1  # and from column to column
    element: str = FLOAT
    offset: int = 0

    @property
    def lanes(self) -> int:
        return LANES if self.element == FLOAT else LANES // 2

    @property
    def T(self) -> "Matrix":
        return self._replace(pitch=self.step, step=self.pitch)

    def at(self, row: Any, column: Any = 0) -> "Matrix":
        """What starts there."""
        base, offset = self.base, self.offset
        for index, stride in ((row, self.pitch), (column, self.step)):
            if isinstance(shift := index if isinstance(stride, int) and stride == 1 else index * stride, Value):
                base = base.code.emit(POINTER, 0, f"getelementptr {self.element}, {base}, {shift}")
            else:
                offset += shift
        return self._replace(base=base, offset=offset)

    def address(self) -> Value:
        text = f"getelementptr {self.element}, {self.base}, i64 {self.offset}"
        return self.base.code.emit(POINTER, 0, text) if self.offset else self.base

    def load(self, lanes: int = 0) -> Value:
        kind = Value(self.base.code, self.element, lanes, "").type
        return self.base.code.emit(self.element, lanes, f"load {kind}, {self.address()}, align 4")

    def vector(self) -> Value:
        return self.load(self.lanes)

    def store(self, value: Value) -> None:
        self.base.code.lines.append(f"store {value}, {self.address()}, align 4")


class Code:
    """A module under construction."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.functions: dict[str, str] = {}
        self.lines: list[str] = []
        self.block, self.count = "", 0

    def name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        self.lines.append(f"%{(name := self.name())} = {instruction}")
        return Value(self, element, lanes, f"%{name}")

    def constant(self, element: str, lanes: int, x: Any) -> Value:
        """`x` is one number, or one for each lane."""

        def text(number: float) -> str:
            if element[0] == "i":
                return str(int(number))
            rounded = struct.unpack("f", struct.pack("f", number))[0] if element == FLOAT else number
            return f"0x{struct.pack('>d', rounded).hex()}"

        if isinstance(x, list):
            return Value(self, element, lanes, f"<{', '.join(f'{element} {text(number)}' for number in x)}>")
        return Value(self, element, lanes, f"splat ({element} {text(x)})" if lanes else text(x))

    def whole(self, x: Any) -> Value:
        return x if isinstance(x, Value) else self.constant(INT, 0, x)

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")
        self.block = name

    def until(self, step: Callable[..., Sequence[Value]], carried: Sequence[Value] = ()) -> list[Value]:
        """Repeat `step(*carried)`, which gives whether to stop and then the next of those. It runs at least once."""
        head, end, before = self.name(), self.name(), self.block
        self.lines.append(f"br label %{head}")
        self.label(head)
        place, current = len(self.lines), [Value(self, x.element, x.lanes, f"%{self.name()}") for x in carried]
        is_done, *following = step(*current)
        self.lines[place:place] = [
            f"{now.text} = phi {now.type} [{first.text}, %{before}], [{later.text}, %{self.block}]"
            for now, first, later in zip(current, carried, following, strict=True)
        ]
        self.lines.append(f"br {is_done}, label %{end}, label %{head}")
        self.label(end)
        return following

    def loop(
        self, count: Any, body: Callable[..., Any], carried: Sequence[Value] = (), unrolled: int = 1
    ) -> list[Value]:
        """`body(index, *carried)` for each index under `count`. One that only the kernel knows must be over 0."""
        if isinstance(count, int) and count <= unrolled:
            for index in range(count):
                carried = body(index, *carried) or ()
            return list(carried)

        def step(index: Value, *values: Value) -> list[Value]:
            results, following = body(index, *values) or (), index + 1
            return [following.equals(count), following, *results]

        return self.until(step, [self.whole(0), *carried])[1:]

    def when(self, condition: Value, then: Callable[[], Any]) -> None:
        start, end = self.name(), self.name()
        self.lines.append(f"br {condition}, label %{start}, label %{end}")
        self.label(start)
        then()
        self.lines.append(f"br label %{end}")
        self.label(end)

    def define(self, name: str, kinds: Sequence[str], body: Callable[..., Any]) -> None:
        """Unless there is a function of that name: so equal layers share their code."""
        if name in self.functions:
            return
        outer, self.lines, self.functions[name] = (self.lines, self.block), [], ""
        arguments = [Value(self, kind, 0, f"%{self.name()}") for kind in kinds]
        self.label(self.name())
        body(*arguments)
        head = f'define void @"{name}"({", ".join(map(str, arguments))}) nounwind "min-legal-vector-width"="512" {{'
        self.functions[name] = "\n".join([head, *self.lines, "ret void", "}"])
        self.lines, self.block = outer

    def call(self, name: str, body: Callable[..., Any], *arguments: Any) -> None:
        values = [x.address() if isinstance(x, Matrix) else self.whole(x) for x in arguments]
        self.define(name, [value.type for value in values], body)
        self.lines.append(f'call void @"{name}"({", ".join(map(str, values))})')

    def source(self) -> str:
        return "\n".join([*sorted(self.declarations), *self.functions.values()])
