"""The kernel's memory, seen as matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pipeline.training_engines.cpu.host import LANES
from pipeline.training_engines.cpu.ir.value import BOOL, FLOAT, INT, POINTER, Index, Value, type_name

if TYPE_CHECKING:
    from pipeline.training_engines.cpu.ir.code import Code


class Matrix(NamedTuple):
    """A place in memory, with the strides that lead from it to other rows and columns. It does not know its size.

    `at` moves to an element, and the other methods read or write there. So `m.at(2, 16).vector()` loads the vector
    that starts at m[2, 16].

    Attributes:
        base: An address.
        pitch: The distance from one row to the next, in elements. With 0, all rows are the same one.
        step: The distance from one column to the next, in elements. Only with 1 can a row be read as vectors.
        element: The type of an element.
        offset: The distance from `base` to the first element. It is kept apart because the processor adds a
            constant to an address for free.
    """

    base: Value
    pitch: Index = 0
    step: Index = 1
    element: str = FLOAT
    offset: int = 0

    @property
    def code(self) -> Code:
        """The module that loads and stores are written to."""
        return self.base.code

    @property
    def lanes(self) -> int:
        """The number of elements in a vector register."""
        return LANES if self.element == FLOAT else LANES // 2

    @property
    def T(self) -> Matrix:
        """The transpose, as a view of the same memory."""
        return self._replace(pitch=self.step, step=self.pitch)

    def with_pitch(self, pitch: int) -> Matrix:
        """Return a view that starts at the same place, with another distance between its rows."""
        return self._replace(pitch=pitch)

    def at(self, row: Index = 0, column: Index = 0) -> Matrix:
        """Return the view that NumPy would write as `self[row:, column:]`."""
        return self._moved(row, self.pitch)._moved(column, self.step)

    def _moved(self, count: Index, stride: Index) -> Matrix:
        distance = count if stride == 1 else count * stride
        if isinstance(distance, int):
            return self._replace(offset=self.offset + distance)
        return self._replace(base=self._base_plus(distance))

    def _base_plus(self, distance: Index) -> Value:
        return self.code.emit(POINTER, 0, f"getelementptr {self.element}, {self.base}, {self.code.integer(distance)}")

    def address(self) -> Value:
        """Return the address of the first element."""
        return self._base_plus(self.offset) if self.offset else self.base

    def load(self, lanes: int = 0) -> Value:
        """Read the first element, or with `lanes`, a vector of that many."""
        return self.code.emit(self.element, lanes, f"load {type_name(self.element, lanes)}, {self.address()}, align 4")

    def vector(self) -> Value:
        """Read as many elements as fill a vector register."""
        return self.load(self.lanes)

    def store(self, value: Value) -> None:
        """Write a number or a vector."""
        self.code.write(f"store {value}, {self.address()}, align 4")

    def prefetch(self) -> None:
        """Ask the processor to bring this cache line closer, since it will soon be read."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        # The three numbers say: for reading, into the second-level cache, as data.
        self.code.write(f"call void @llvm.prefetch.p0({self.address()}, i32 0, i32 2, i32 1)")

    # Counters of the type INT that several threads use at once.

    def atomic_load(self) -> Value:
        """Read the counter. Whatever a thread wrote before its `atomic_increment` is then visible to this one."""
        return self.code.emit(INT, 0, f"load atomic i64, {self.address()} acquire, align 8")

    def atomic_increment(self) -> None:
        """Add 1 to the counter."""
        self.code.emit(INT, 0, f"atomicrmw add {self.address()}, i64 1 acq_rel")

    def compare_and_swap(self, expected: Value, new: Value) -> Value:
        """Set the counter to `new` if it still holds `expected`, and return whether it did."""
        outcome = self.code.emit("{i64, i1}", 0, f"cmpxchg {self.address()}, {expected}, {new} monotonic monotonic")
        return self.code.emit(BOOL, 0, f"extractvalue {outcome}, 1")

    def try_lock(self) -> Value:
        """Set the counter to 1, and return whether it was 0. If so, all that came before its `unlock` is visible."""
        return self.code.emit(INT, 0, f"atomicrmw xchg {self.address()}, i64 1 acquire").equals(0)

    def unlock(self) -> None:
        """Set the counter to 0."""
        self.code.write(f"store atomic i64 0, {self.address()} release, align 8")
