"""A module of LLVM IR under construction: its constants, loops, branches and functions.

Two facts about the IR explain this file. A function is a list of *blocks*, each of which starts with a label and ends
with a jump. And a register is assigned only once, so a variable that depends on the path taken, such as a loop's
counter, is a *phi* instruction: it lists a value for each block that can jump to its own.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipeline.training_engines.cpu.ir.matrix import Matrix
from pipeline.training_engines.cpu.ir.value import FLOAT, INT, INT32, Index, Value, is_integer

# Without the second, LLVM may split AVX-512's vectors in halves.
FUNCTION_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'


def _literal(element: str, number: float) -> str:
    """Spell a number for the IR, which wants even a float32 as the bits of the float64 that equals it."""
    if is_integer(element):
        return str(int(number))
    if element == FLOAT:
        (number,) = struct.unpack("f", struct.pack("f", number))
    return f"0x{struct.pack('>d', number).hex()}"


class Code:
    """A module of LLVM IR. Instructions are added to the end of the function that `define` is writing."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()  # of LLVM's built-in functions
        self.functions: dict[str, str] = {}
        self.lines: list[str] = []  # of the current function
        self.block = ""  # the label of the current block
        self.names_used = 0

    def source(self) -> str:
        """Return the finished module as text."""
        return "\n".join([*sorted(self.declarations), *self.functions.values()])

    # Instructions and constants.

    def new_name(self) -> str:
        """Return a name that no register or label has yet."""
        self.names_used += 1
        return f"v{self.names_used}"

    def new_register(self, element: str, lanes: int) -> Value:
        """Return a value that no instruction has assigned yet."""
        return Value(self, element, lanes, f"%{self.new_name()}")

    def write(self, instruction: str) -> None:
        """Add an instruction that has no result."""
        self.lines.append(instruction)

    def emit(self, element: str, lanes: int, instruction: str) -> Value:
        """Add an instruction, and return its result, which has the given type."""
        result = self.new_register(element, lanes)
        self.write(f"{result.text} = {instruction}")
        return result

    def constant(self, element: str, lanes: int, x: float | Sequence[float]) -> Value:
        """Return a constant. `x` is one number for all lanes, or a sequence with one for each."""
        if isinstance(x, Sequence):
            text = "<" + ", ".join(f"{element} {_literal(element, number)}" for number in x) + ">"
        elif lanes:
            text = f"splat ({element} {_literal(element, x)})"
        else:
            text = _literal(element, x)
        return Value(self, element, lanes, text)

    def integer(self, x: Index) -> Value:
        """Turn a Python integer into a constant. A value is returned as it is."""
        return x if isinstance(x, Value) else self.constant(INT, 0, x)

    # Branches.

    def start_block(self, label: str) -> None:
        """Begin a block. The one before it must have ended with a jump."""
        self.write(f"{label}:")
        self.block = label

    @contextmanager
    def if_(self, condition: Value) -> Iterator[None]:
        """Make the kernel run the body of the `with` statement only if `condition` holds."""
        body = self.new_name()
        after = self.new_name()
        self.write(f"br {condition}, label %{body}, label %{after}")
        self.start_block(body)
        yield
        self.write(f"br label %{after}")
        self.start_block(after)

    def if_else(self, condition: Value, then: Callable[[], Value], otherwise: Value) -> Value:
        """Return `then() if condition else otherwise`. Unlike `Value.select`, this runs `then` only if it is chosen."""
        block_before = self.block
        with self.if_(condition):
            result = then()
            result_block = self.block
        choices = f"[{otherwise.text}, %{block_before}], [{result.text}, %{result_block}]"
        return self.emit(result.element, result.lanes, f"phi {result.type} {choices}")

    # Loops. A count that is a `Value` must be at least 1, since the test is at the loop's end.

    def range(self, count: Index) -> Iterator[Index]:
        """Make the kernel repeat the body of a `for` statement `count` times.

        Python runs that body once, to write it. So the body cannot hand a value to its next round: use `loop` for that.
        """
        if isinstance(count, int) and count <= 1:
            yield from range(count)
            return
        loop = Loop(self, [self.integer(0)])
        (index,) = loop.variables
        yield index
        next_index = index + 1
        loop.end(until=next_index.equals(count), updated=[next_index])

    def loop(
        self, count: Index, body: Callable[..., Sequence[Value]], carried: Sequence[Value], unrolled: int = 1
    ) -> list[Value]:
        """Write `for index in range(count): carried = body(index, *carried)`, and return the last `carried`.

        A count that is known now, and is at most `unrolled`, gives that many copies of the body and no loop.
        """
        if isinstance(count, int) and count <= unrolled:
            for known_index in range(count):
                carried = body(known_index, *carried)
            return list(carried)
        loop = Loop(self, [self.integer(0), *carried])
        index, *variables = loop.variables
        results = body(index, *variables)
        next_index = index + 1
        loop.end(until=next_index.equals(count), updated=[next_index, *results])
        return list(results)

    def loop_over_bits(
        self, bits: Value, body: Callable[..., Sequence[Value]], carried: Sequence[Value]
    ) -> list[Value]:
        """Write `loop` for the position of each bit that is set in an INT, from the lowest. It must not be zero."""
        loop = Loop(self, [bits, *carried])
        left, *variables = loop.variables
        results = body(left.lowest_bit(), *variables)
        next_left = left & (left - 1)
        loop.end(until=next_left.equals(0), updated=[next_left, *results])
        return list(results)

    def sum(self, count: Index, term: Callable[[Index], Value], start: Value) -> Value:
        """Return start + term(0) + ... + term(count - 1), added in that order."""
        (total,) = self.loop(count, lambda index, so_far: [so_far + term(index)], [start])
        return total

    # Functions. None of them returns a value.

    def define(self, name: str, kinds: Sequence[str], body: Callable[..., None]) -> None:
        """Write a function whose parameters have the types `kinds`, by calling `body` with a value for each.

        If a function of this name exists, nothing is written. That is how layers of one shape share their code.
        """
        if name in self.functions:
            return
        self.functions[name] = ""

        # Set aside the function that was being written, which may be this one's caller.
        outer_lines = self.lines
        outer_block = self.block
        self.lines = []

        parameters = [self.new_register(kind, 0) for kind in kinds]
        self.start_block(self.new_name())
        body(*parameters)
        head = f'define void @"{name}"({", ".join(map(str, parameters))}) {FUNCTION_ATTRIBUTES} {{'
        self.functions[name] = "\n".join([head, *self.lines, "ret void", "}"])

        self.lines = outer_lines
        self.block = outer_block

    def call(self, name: str, body: Callable[..., None], *arguments: Matrix | Index) -> None:
        """Write `body(*arguments)` as a call to the function `name`, which is defined on its first use.

        Only a matrix's address is passed, and its strides are built into the function. So `name` must tell apart any
        two calls that differ in those, or in anything else that `body` knows while it is written.
        """
        passed = [x.address() if isinstance(x, Matrix) else self.integer(x) for x in arguments]

        def body_with_matrices(*parameters: Value) -> None:
            received = [
                argument._replace(base=parameter, offset=0) if isinstance(argument, Matrix) else parameter
                for argument, parameter in zip(arguments, parameters, strict=True)
            ]
            body(*received)

        self.define(name, [value.type for value in passed], body_with_matrices)
        self.write(f'call void @"{name}"({", ".join(map(str, passed))})')

    def call_address(self, function: Value) -> None:
        """Call the C function `int function(void)` at this address, and ignore its result."""
        self.emit(INT32, 0, f"call i32 {function.text}()")


class Loop:
    """A do-while loop. Its body is whatever is written between making it and calling `end`.

    Attributes:
        variables: What the body hands from round to round. In the first round, they equal `initial`.
    """

    def __init__(self, code: Code, initial: Sequence[Value] = ()) -> None:
        self.code = code
        self.initial = initial
        self.block_before = code.block
        self.first_block = code.new_name()
        code.write(f"br label %{self.first_block}")
        code.start_block(self.first_block)
        self.first_line = len(code.lines)
        self.variables = [code.new_register(x.element, x.lanes) for x in initial]

    def end(self, until: Value, updated: Sequence[Value] = ()) -> None:
        """Leave the loop if `until` holds, and otherwise go round again with `updated` as the variables."""
        code = self.code

        # The phis belong at the top of the loop, but only now do we know both of their values.
        code.lines[self.first_line : self.first_line] = [
            f"{variable.text} = phi {variable.type} [{first.text}, %{self.block_before}], [{later.text}, %{code.block}]"
            for variable, first, later in zip(self.variables, self.initial, updated, strict=True)
        ]
        after = code.new_name()
        code.write(f"br {until}, label %{after}, label %{self.first_block}")
        code.start_block(after)
