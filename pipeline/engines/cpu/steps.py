"""The kernel's entry points: a run of steps, shared between any number of threads; and the state's way in and out.

A step is one task for each shard of its batch, then one for each layer's update. Threads draw numbered tickets for
tasks, and a task starts once all tasks of earlier phases are done. Who does what has no effect on the result.
"""

import functools
import hashlib
from pathlib import Path
from typing import Any

from pipeline.engines.cpu.intrinsics import LANES, Library
from pipeline.engines.cpu.ir import FLOAT, INT, POINTER, Code, Matrix, Value
from pipeline.engines.cpu.layers import add_tile_gradient
from pipeline.engines.cpu.matmul import copy
from pipeline.engines.cpu.optimizers import descend, refresh_basis, share_weights
from pipeline.engines.cpu.plan import TILE, Layer, Plan

DRAWN, DONE, COUNTERS = 0, 16, 32  # a cache line apart
SPINS_BEFORE_YIELD = 5_000
SOURCES = ("engines/losses.py", "engines/optimizers.py", "model/encoding.py", "model/graph.py", "model/layout.py")
STATE = ("weights", "mean", "variance", "basis", "covariance")
# Of `take_steps`. The numbers are 1 - beta1, 1 - beta2, and the weight of one error.
ADDRESSES = ("own", "shared", "shards", "batches", "rates", "losses", "counters", "numbers", "yield_core")
COUNTS = ("steps", "steps_done", "batch_size", "shard_count", "refresh_interval")


def _draw_ticket(code: Code, given: dict[str, Value], tasks: Value) -> Value:
    """Wait until the next task can start, and take it. A waiting thread holds nothing, so it is never waited for."""
    drawn, done = (Matrix(given["counters"], element=INT, offset=index).address() for index in (DRAWN, DONE))
    shards = given["shard_count"]

    def attempt(spins: Value, _: Value) -> list[Value]:
        ticket, finished = (
            code.emit(INT, 0, f"load atomic i64, {address} acquire, align 8") for address in (drawn, done)
        )
        task, is_over = ticket % tasks, ticket > given["steps"] * tasks - 1
        may_start = is_over.select(is_over.like(0), finished > ticket - task + (task < shards).select(0, shards) - 1)
        claim, end, before = code.name(), code.name(), code.block
        code.lines.append(f"br {may_start}, label %{claim}, label %{end}")
        code.label(claim)
        outcome = code.emit("{i64, i1}", 0, f"cmpxchg {drawn}, {ticket}, {ticket + 1} monotonic monotonic")
        is_claimed = code.emit("i1", 0, f"extractvalue {outcome}, 1")
        code.lines.append(f"br label %{end}")
        code.label(end)
        stops = code.emit("i1", 0, f"phi i1 [{is_over.text}, %{before}], [{is_claimed.text}, %{claim}]")
        # The thread that holds up this phase may be waiting for our core.
        code.when(spins > SPINS_BEFORE_YIELD, lambda: code.emit("i32", 0, f"call i32 {given['yield_core'].text}()"))
        return [stops, spins + 1, ticket]

    return code.until(attempt, [code.whole(0)] * 2)[1]


def _clear(memory: Matrix, size: int) -> None:
    code = memory.base.code
    code.loop(size // LANES, lambda index: memory.at(0, index * LANES).store(code.constant(FLOAT, LANES, 0)))


def _shard_gradient(code: Code, plan: Plan, given: dict[str, Value], step: Value, number: Value) -> None:
    size, shards = given["batch_size"], given["shard_count"]
    batch, shard = (
        Matrix(given["batches"], plan.row).at(step * size),
        Matrix(given["shards"], plan.shard_size).at(number),
    )
    tiles, ragged = (size + (TILE - 1)) // TILE, plan.ragged.within(given["own"])
    first, weight = number * tiles // shards, Matrix(given["numbers"], offset=2).load()
    _clear(shard, plan.shard_size)

    def tile(index: Value) -> None:
        rows, count = batch.at((first + index) * TILE), size - (first + index) * TILE

        def fill_up() -> None:  # with zeros, which add nothing to the loss
            _clear(ragged, TILE * plan.row)
            copy(ragged, rows, count, plan.row)

        code.when(count < TILE, fill_up)
        address = (count < TILE).select(ragged.address(), rows.address())
        code.call(
            "tile",
            functools.partial(add_tile_gradient, code, plan),
            address,
            given["shared"],
            shard,
            given["own"],
            weight,
        )

    code.loop((number + 1) * tiles // shards - first, tile)


def _update(code: Code, plan: Plan, given: dict[str, Value], step: Value, layer: Layer) -> None:
    state, sheet, own = Matrix(given["shared"], offset=layer.start), layer.sheet, given["own"]
    numbers = (Matrix(given["rates"]).at(0, step).load(), *(Matrix(given["numbers"], offset=i).load() for i in (0, 1)))
    gradient = layer.gradient.within(given["shards"])
    code.call(
        f"descend {sheet.name}",
        functools.partial(descend, plan, sheet),
        state,
        gradient,
        given["shard_count"],
        own,
        *numbers,
    )
    if plan.is_soap:
        is_due = ((given["steps_done"] + step + 1) % given["refresh_interval"]).equals(0)
        code.when(
            is_due,
            lambda: code.call(f"refresh {sheet.name}", functools.partial(refresh_basis, plan, sheet), state, own),
        )
    if layer is plan.layers[0]:
        errors = plan.error.within(given["shards"])._replace(pitch=plan.shard_size)
        (loss,) = code.loop(given["shard_count"], lambda i, total: [total + errors.at(i).load()], [numbers[0].like(0)])
        Matrix(given["losses"]).at(0, step).store(loss)


def _take_steps(code: Code, plan: Plan, *arguments: Value) -> None:
    given = dict(zip((*ADDRESSES, *COUNTS), arguments, strict=True))
    shards = given["shard_count"]
    tasks = shards + len(plan.layers)

    def one_task() -> list[Value]:
        ticket = _draw_ticket(code, given, tasks)
        step, task = ticket // tasks, ticket % tasks

        def work() -> None:
            code.when(task < shards, lambda: _shard_gradient(code, plan, given, step, task))
            for index, layer in enumerate((*plan.layers[1:-1], plan.layers[0], plan.layers[-1])):  # the largest first
                code.when((task - shards).equals(index), functools.partial(_update, code, plan, given, step, layer))
            done = Matrix(given["counters"], element=INT, offset=DONE).address()
            code.emit(INT, 0, f"atomicrmw add {done}, i64 1 acq_rel")

        code.when(step < given["steps"], work)
        return [step > given["steps"] - 1]

    code.until(one_task)


def _exchange(plan: Plan, is_inward: bool, shared: Value, *tensors: Value) -> None:
    """Between the training state's own flat tensors and the kernel's padded rows."""
    flat, squares = dict(zip(STATE, tensors, strict=True)), 0

    def move(ours: Matrix, theirs: Matrix, *shape: int) -> None:
        copy(*((ours, theirs) if is_inward else (theirs, ours)), *shape)

    for layer in plan.layers:
        block, sheet, state = layer.stage.block, layer.sheet, Matrix(shared, offset=layer.start).address()
        for name in STATE[:3]:
            ours = getattr(sheet, name).within(state)
            move(ours.T if sheet.is_last else ours, Matrix(flat[name], block.outputs, offset=block.start), *block.shape)
        for side in sheet.sides[:: -1 if sheet.is_last else 1]:
            theirs: Any = {name: Matrix(flat[name], side.size, offset=squares) for name in STATE[3:]}
            for name, matrix in theirs.items():
                move(getattr(side, name).within(state), matrix, side.size, side.size)
            if is_inward:
                move(side.transposed_basis.within(state).T, theirs["basis"], side.size, side.size)
            squares += side.size**2
        if is_inward:
            share_weights(sheet, state)


def source(plan: Plan) -> str:
    code = Code()
    code.define(
        "take_steps", [POINTER] * len(ADDRESSES) + [INT] * len(COUNTS), functools.partial(_take_steps, code, plan)
    )
    for name, is_inward in (("load", True), ("store", False)):
        code.define(name, [POINTER] * (1 + len(STATE)), functools.partial(_exchange, plan, is_inward))
    return code.source()


def kernel_for(plan: Plan) -> Library:
    package = Path(__file__).parents[2]  # these files hold all the code and constants that go into it
    files = [*sorted(package.glob("engines/cpu/*.py")), *(package / name for name in SOURCES)]
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return Library(f"{digest} {plan}", functools.partial(source, plan))
