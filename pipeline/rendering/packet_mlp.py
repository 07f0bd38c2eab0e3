"""A plain MLP as a few small loops of machine code, which a CPU's render kernel calls for each packet of rays.

Inside a kernel, Dr.Jit can only spell out one instruction for each weight. That code outgrows the processor's caches,
and works for all of a packet's lanes, even if only one of them hit this material. Here the weights stay in memory, a
vector holds neighbouring *units* of one ray, and only the active rays are evaluated. About half of a layer's units are
zero for all the rays of a block, and the next layer skips those, which changes no result.

One call can bring only `NUMBERS_IN` inputs, so an evaluation may take several. The first takes a free *desk*, which is
the memory that one thread works in. Each call leaves its inputs there, and returns a *ticket* that leads the next one
to the same desk. The last call evaluates the network, and frees the desk.

Dr.Jit's own loops would gather each weight for each lane. Multiplications limit the speed here, so half-precision
weights gain nothing.
"""

import functools
import operator
import os
import threading
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import drjit as dr
import mitsuba as mi
import numpy as np

from pipeline.cache import code_digest
from pipeline.frameworks import traced
from pipeline.model.graph import Stage
from pipeline.model.layout import CHANNELS
from pipeline.rendering import packet_call
from pipeline.rendering.packet_call import NUMBERS_IN, NUMBERS_OUT, TICKET_IN
from pipeline.training_engines.cpu.activations import activate
from pipeline.training_engines.cpu.host import LANES, REGISTERS, NativeLibrary
from pipeline.training_engines.cpu.ir import INT, INT32, POINTER, Code, Index, Loop, Matrix, Value

# A block of so many rays and vectors of units keeps its sums in registers, and loads each weight once for all its rays.
BLOCK_RAYS = REGISTERS // 8
BLOCK_VECTORS = 6
MASK_BITS = 64  # in one integer
CACHE_LINE = 16  # floats
DESK_COUNT = 4 * (os.cpu_count() or 1) + 1  # It is odd, so that threads' stacks, which choose a desk, spread over all.

_COMPILING = threading.Lock()  # Mitsuba loads materials on several threads, and a shape must get only one library.


def _round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class _Shape(NamedTuple):
    """All that the machine code depends on. Sizes are counted in floats."""

    inputs: int
    width: int
    depth: int
    activation: str | None
    packet: int

    @property
    def pitch(self) -> int:
        """The length of a row of units, which is a whole number of vectors."""
        return _round_up(self.width, LANES)

    @property
    def calls(self) -> int:
        return -(-self.inputs // NUMBERS_IN)

    @property
    def weights_size(self) -> int:
        rows = (self.inputs + 1) + (self.depth - 1) * (self.width + 1) + CHANNELS + 1
        return _round_up(rows * self.pitch, CACHE_LINE)

    @property
    def desk_parts(self) -> list[int]:
        """The sizes of the fields of `_Desk`. An integer takes two floats."""
        sizes = [2, 2 * self.packet, self.calls * NUMBERS_IN * self.packet, *[self.packet * self.pitch] * 2]
        return [_round_up(size, CACHE_LINE) for size in sizes]


class _Desk(NamedTuple):
    lock: Matrix  # 1 while a thread works here
    lanes: Matrix  # [ray]: the lane of each active ray
    inputs: Matrix  # [input, lane]
    units: Matrix  # [ray, unit]: what one layer gives
    other_units: Matrix  # and the next


def _padded_weights(stages: Sequence[Stage], weights: np.ndarray, shape: _Shape) -> np.ndarray:
    """Return each hidden layer's rows, then a row for each output, and then one with the outputs' biases."""
    *hidden, last = (stage.block.of(weights) for stage in stages)
    matrices = [*hidden, last[:-1].T, last[-1:]]
    rows = np.concatenate([np.pad(matrix, ((0, 0), (0, shape.pitch - matrix.shape[1]))) for matrix in matrices])
    return np.pad(rows.ravel(), (0, shape.weights_size - rows.size))


def _add_input(
    inputs: Sequence[Matrix], weights: Matrix, cells: Sequence[tuple[int, int]], first: int, k: Index, *sums: Value
) -> list[Value]:
    """Add each ray's input number `first + k`, times its weights, to the sums. `cells` has their rays and columns."""
    factors = [row.at(column=first).at(column=k).load().broadcast(LANES) for row in inputs]
    row = weights.at(first).at(k)
    return [
        factors[ray].multiply_add(row.at(column=column).vector(), total)
        for (ray, column), total in zip(cells, sums, strict=True)
    ]


class _Writer:
    """Writes the function's body. Its parameters are those of `packet_call`'s signature."""

    def __init__(self, shape: _Shape, valid: Value, memory: Value, ray: Value) -> None:
        self.shape = shape
        self.code = valid.code
        self.valid = Matrix(valid, element=INT32)
        self.weights = Matrix(memory, pitch=shape.pitch)
        self.ray = Matrix(ray, pitch=shape.packet)
        self.is_active = self.valid.load(shape.packet) < 0

    def desk(self, number: Value) -> _Desk:
        shape = self.shape
        desks = self.weights.at(column=shape.weights_size).with_pitch(sum(shape.desk_parts))
        starts = np.cumsum([0, *shape.desk_parts[:-1]]).tolist()
        desk = desks.at(number)
        lock, lanes, inputs, units, other_units = (desk.at(column=start).address() for start in starts)
        return _Desk(
            Matrix(lock, element=INT),
            Matrix(lanes, pitch=1, element=INT),
            Matrix(inputs, pitch=shape.packet),
            Matrix(units, pitch=shape.pitch),
            Matrix(other_units, pitch=shape.pitch),
        )

    def take_desk(self) -> Value:
        """Return the number of a desk that was free. The ray lies on the thread's stack, so each starts at its own."""
        code = self.code
        page = code.emit(INT, 0, f"ptrtoint {self.ray.base} to i64") >> 12
        search = Loop(code, [page])
        number = search.variables[0] % DESK_COUNT
        search.end(until=self.desk(number).lock.try_lock(), updated=[number + 1])
        return number

    def list_active_lanes(self, desk: _Desk) -> Value:
        """Write the lanes of the active rays to the desk, and return how many they are."""
        count = self.code.integer(0)
        for lane in range(self.shape.packet):
            desk.lanes.at(count).store(self.code.integer(lane))
            count = count - self.valid.at(column=lane).load().widened()  # An active lane holds -1.
        return count

    def live_units(self, rows: Sequence[Matrix], first: int) -> Value:
        """Return a bit for each of MASK_BITS units from `first` on, which is set unless it is zero in all the rows."""
        count = min(self.shape.width - first, MASK_BITS)
        mask = self.code.integer(1)  # A loop runs at least once.
        for column in range(0, count, LANES):
            vectors = [row.at(column=first + column).vector().reinterpret(INT32) for row in rows]
            mask = mask | (~functools.reduce(operator.or_, vectors).equals(0)).bits() << column
        return mask & (2**count - 1)

    def hidden_layer(self, inputs: Sequence[Matrix], is_first: bool, weights: Matrix, outputs: Matrix) -> None:
        """Evaluate a layer for a block of rays. Each has a row of `inputs`, and gets a row of `outputs`."""
        code, shape = self.code, self.shape
        masks = {} if is_first else {k: self.live_units(inputs, k) for k in range(0, shape.width, MASK_BITS)}
        biases = weights.at(shape.inputs if is_first else shape.width)

        vector_count = shape.pitch // LANES
        for columns in np.array_split(np.arange(vector_count) * LANES, -(-vector_count // BLOCK_VECTORS)):
            # In this order, one register serves for all the weights.
            cells = [(ray, column) for column in columns.tolist() for ray in range(len(inputs))]
            sums = [biases.at(column=column).vector() for _, column in cells]
            add_input = functools.partial(_add_input, inputs, weights, cells)
            if is_first:
                sums = code.loop(shape.inputs, functools.partial(add_input, 0), sums)
            for first, mask in masks.items():
                sums = code.loop_over_bits(mask, functools.partial(add_input, first), sums)
            for (ray, column), total in zip(cells, sums, strict=True):
                outputs.at(ray, column).store(activate(shape.activation, total))

    def output_layer(self, units: Matrix, weights: Matrix, lane: Value) -> None:
        """Give one ray its outputs. They are too few to fill a vector, so each is a dot product."""
        for channel, field in enumerate(NUMBERS_OUT):
            products = [
                units.at(column=column).vector() * weights.at(channel, column).vector()
                for column in range(0, self.shape.pitch, LANES)
            ]
            total = sum(products[1:], products[0]).sum() + weights.at(CHANNELS, channel).load()
            self.ray.at(field, lane).store(total)

    def evaluate(self, desk: _Desk) -> None:
        """Take all active rays through each layer in turn. A last block that is not full repeats older work."""
        shape = self.shape
        count = self.list_active_lanes(desk)
        block_count = (count + (BLOCK_RAYS - 1)) // BLOCK_RAYS
        weights, units, other_units = self.weights, desk.units, desk.other_units

        for layer in range(shape.depth):
            for block in self.code.range(block_count):
                first = block * BLOCK_RAYS
                rows, lanes = units.at(first), desk.lanes.at(first)
                inputs = [rows.at(i) if layer else desk.inputs.T.at(lanes.at(i).load()) for i in range(BLOCK_RAYS)]
                self.hidden_layer(inputs, layer == 0, weights, other_units.at(first))
            weights = weights.at((shape.width if layer else shape.inputs) + 1)
            units, other_units = other_units, units

        for ray in self.code.range(count):
            self.output_layer(units.at(ray), weights, desk.lanes.at(ray).load())

    def write(self) -> None:
        """A ticket is a desk's number times the number of calls, plus those that are done. The first is negative."""
        code, shape = self.code, self.shape
        tickets = self.ray._replace(element=INT32)
        active_bits = self.is_active.bits()
        with code.if_(active_bits > 0):
            given = tickets.at(TICKET_IN, active_bits.lowest_bit()).load().widened()
            ticket = code.if_else(given < 0, lambda: self.take_desk() * shape.calls, given)
            desk = self.desk(ticket // shape.calls)
            done = ticket % shape.calls

            inputs = desk.inputs.at(done * NUMBERS_IN)
            for field in range(NUMBERS_IN):
                inputs.at(field).store(self.ray.at(field).load(shape.packet))

            with code.if_(done < shape.calls - 1):
                returned = tickets.at(NUMBERS_OUT[-1])
                next_ticket = (ticket + 1).narrowed().broadcast(shape.packet)
                returned.store(self.is_active.select(next_ticket, returned.load(shape.packet)))
            with code.if_(done.equals(shape.calls - 1)):
                self.evaluate(desk)
                desk.lock.unlock()


@functools.cache  # A kernel may call it at any later time.
def _library(shape: _Shape) -> NativeLibrary:
    def source() -> str:
        code = Code()
        code.define("mlp", [POINTER] * 4, lambda valid, memory, _, ray: _Writer(shape, valid, memory, ray).write())
        return code.source()

    digest = code_digest("rendering/packet_*.py", "training_engines/cpu/**/*.py", "model/graph.py")
    return NativeLibrary(f"{shape} {DESK_COUNT} {digest}", source)


class PacketMlp:
    """Call it with the inputs and the active lanes, for the outputs. Those of the other lanes are arbitrary."""

    def __init__(self, stages: Sequence[Stage], weights: np.ndarray) -> None:
        first = stages[0]
        packet = packet_call.packet_size()
        shape = _Shape(first.block.inputs, first.block.outputs, len(stages) - 1, first.activation, packet)
        with _COMPILING:
            self.function = _library(shape).address("mlp")

        desks = np.zeros(DESK_COUNT * sum(shape.desk_parts), np.float32)
        self.memory = traced.resident(mi.Float(np.concatenate([_padded_weights(stages, weights, shape), desks])))

        # Dr.Jit joins materials whose recorded code is the same, and calls one function for them all. So the first
        # ticket sets each shape's code apart.
        self.first_ticket = 2**31 | zlib.crc32(repr(shape).encode())

    def __call__(self, inputs: Sequence["mi.Float"], active: "mi.Bool") -> list["mi.Float"]:
        # An error in Dr.Jit's library would end the process, so `dr.width` checks the lengths here.
        width = dr.width(inputs, active)
        if not width:
            return [mi.Float()] * CHANNELS
        active = active & dr.full(mi.Bool, True, width)  # Every call must have the same lanes.

        # What is recorded in a new scope comes after all else. So a thread never waits for a desk while it holds one.
        dr.detail.new_scope(dr.JitBackend.LLVM)
        ticket = mi.UInt32(self.first_ticket)
        for first in range(0, len(inputs), NUMBERS_IN):
            outputs = packet_call.call(self.function, self.memory, inputs[first : first + NUMBERS_IN], ticket, active)
            ticket = dr.reinterpret_array(mi.UInt32, outputs[-1])
        return outputs
