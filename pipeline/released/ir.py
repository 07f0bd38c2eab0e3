"""The released methods of the fused CPU engine's `Code` and `Value`."""

from collections.abc import Callable, Sequence

from pipeline.engines.cpu.ir.code import Code, Loop
from pipeline.engines.cpu.ir.value import Operand, Value


def until(self: Code, step: Callable[..., Sequence[Value]], carried: Sequence[Value] = ()) -> list[Value]:
    loop = Loop(self, carried)
    is_done, *following = step(*loop.variables)
    loop.end(until=is_done, updated=following)
    return following


def when(self: Code, condition: Value, then: Callable[[], object]) -> None:
    with self.if_(condition):
        then()


def binary(
    self: Value, of_floats: str, of_ints: str, other: Operand, is_reflected: bool = False, gives: str = ""
) -> Value:
    left, right = (self.like(other), self) if is_reflected else (self, other)
    return left._binary(right, of_ints=of_ints, of_floats=of_floats, gives=gives)
